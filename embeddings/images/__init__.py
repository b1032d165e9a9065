"""Image sources, decoding, and duplicate detection."""
