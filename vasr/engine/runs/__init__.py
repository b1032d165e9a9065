"""A run directory: its config, weights, lock, model card and code fingerprints."""
