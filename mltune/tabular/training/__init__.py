"""A table as a study's objective, and the final fit on it."""
