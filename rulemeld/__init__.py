"""Federated learning of short, readable logic rules."""
