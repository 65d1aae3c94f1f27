"""A site's rows and its answer to each question."""
