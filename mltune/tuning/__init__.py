"""Hyperparameter search for any objective: spaces, samplers, schedulers, pruning and the study."""
