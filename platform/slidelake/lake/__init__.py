"""Delta tables, commits and SQL."""
