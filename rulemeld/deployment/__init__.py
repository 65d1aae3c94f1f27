"""Real sites: the lead's SuperLink and the sites' SuperNodes."""
