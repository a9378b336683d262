"""Parsing of raw cells into typed columns."""
