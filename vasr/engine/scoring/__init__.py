"""Pass problems and galleries through a reasoner, and write its predictions."""
