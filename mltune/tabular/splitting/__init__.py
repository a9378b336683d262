"""Which rows are test rows, and the folds among the others."""
