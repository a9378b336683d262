"""Scoring and comparing finished models on new labelled rows."""
