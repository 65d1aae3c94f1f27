"""Look into a finished image run: `ground`, `explain`, `probe` and `name_predicates`."""
