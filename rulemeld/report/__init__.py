"""Pages and exports made from a finished run."""
