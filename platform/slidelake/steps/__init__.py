"""One file per verb: its typed options, and the function that composes the layers below."""
