"""`objects`: a training-free reasoner for drawings and for things on a plain background."""
