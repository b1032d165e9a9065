"""2×2 analogies about objects on a plain background, and about drawings. NumPy and OpenCV only."""
