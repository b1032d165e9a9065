"""Pretrained networks: their names, loading, and fast paths."""
