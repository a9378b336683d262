"""Samplers, which propose the next point of a search space."""
