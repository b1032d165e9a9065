"""Photo analogies: their tables, and making them from labels."""
