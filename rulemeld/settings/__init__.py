"""Frozen, typed settings."""
