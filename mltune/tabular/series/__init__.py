"""Time series: their frequency, their history, and the windows that are forecast."""
