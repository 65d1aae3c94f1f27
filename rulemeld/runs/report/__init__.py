"""`report.html`: one page for the readers of a run."""
