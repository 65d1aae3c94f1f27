"""Backbones, predicates and grounding."""
