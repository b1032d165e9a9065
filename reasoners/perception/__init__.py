"""`pixel-induction`: extracts entities from panels, as input for `induction`."""
