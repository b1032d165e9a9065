"""Image and text embeddings, with a cache. Importing this package or reading cached vectors does not import torch."""
