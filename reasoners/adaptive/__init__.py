"""`adaptive`: the default photo reasoner, whose pretrained scorer weights its evidence for each query."""
