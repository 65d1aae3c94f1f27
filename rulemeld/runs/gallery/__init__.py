"""What predicates respond to, for people: the gallery page and the picture of one prediction."""
