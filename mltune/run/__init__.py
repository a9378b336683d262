"""The lifecycle of a run, for every kind of objective: search, resume, evaluate, inspect."""
