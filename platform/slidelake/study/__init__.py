"""A study: the cases of a cohort, split into folds, fitted, scored and published."""
