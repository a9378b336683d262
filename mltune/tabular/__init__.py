"""The table objective: from a file to a fitted and evaluated model."""
