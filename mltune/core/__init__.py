"""Exceptions, value types and utilities that every other package may import."""
