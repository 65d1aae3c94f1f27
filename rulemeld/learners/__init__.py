"""How rows become concepts, and how a site trains on them and proposes rules."""
