"""Solving analogies and matrices, searching galleries, and labelling images."""
