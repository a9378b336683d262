"""The table objective's parts of the run lifecycle."""
