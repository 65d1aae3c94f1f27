"""Grids of simulations: their files, their runs on Ray, and their tables and page."""
