"""Tables: reading them, summarising their columns, and partitioning them over simulated sites."""
