"""The generator of I-RAVEN, I-RAVEN-Mesh and A-I-RAVEN matrices."""
