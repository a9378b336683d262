"""Conversion of stored data from earlier format versions. No other package knows an old format."""
