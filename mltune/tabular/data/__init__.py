"""A table made ready for a search: read, split, and with its task and features chosen."""
