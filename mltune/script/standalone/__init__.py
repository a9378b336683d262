"""Programs for the user's interpreter. They need only the standard library of Python 3.10."""
