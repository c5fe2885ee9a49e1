"""Starting or joining Ray, sharing out its resources, and the work that runs on it."""
