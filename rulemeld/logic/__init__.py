"""Conditions, rules, counts and metrics, on NumPy alone."""
