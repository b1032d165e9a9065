"""Reasoners that read a grid of patches."""
