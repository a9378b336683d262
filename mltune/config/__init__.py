"""Spec documents: YAML parsing, `--set` overrides and source locations."""
