"""Tables: reading them, summarising them and dealing them out to simulated sites."""
