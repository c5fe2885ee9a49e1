"""Clinical tables, from the files that people have to `cohorts/C`."""
