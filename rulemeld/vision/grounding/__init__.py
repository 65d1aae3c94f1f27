"""What a predicate responds to in a picture, with causal evidence (VisionLogic 3.3 and D.2)."""
