"""LR-XFL's client: the entropy net, the rules that explain it, and concepts from images."""
