"""The on-disk feature cache, its maintenance, and the search index."""
