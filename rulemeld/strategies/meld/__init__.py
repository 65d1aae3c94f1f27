"""meld: a search for short rules that needs only the sites' summed counts."""
