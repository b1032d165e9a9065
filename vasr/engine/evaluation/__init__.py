"""Evaluate runs and reasoners on a split, and compare them."""
