"""Backbones in the format of the `transformers` library, which is an extra."""
