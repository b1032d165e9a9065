"""Hold out dev splits, and check splits for overlap and other defects."""
