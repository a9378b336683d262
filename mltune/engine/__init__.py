"""Compiled training: losses, layers, update rules and the epoch loop."""
