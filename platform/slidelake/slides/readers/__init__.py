"""Slide readers behind one interface. All give the same pixels at level 0."""
