"""Reading of files and data frames into raw tables."""
