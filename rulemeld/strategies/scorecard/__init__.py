"""scorecard: rules that add points, from the kinds of count that meld asks for."""
