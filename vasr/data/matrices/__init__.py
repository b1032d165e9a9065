"""Matrices in image files: tables of them, and images of whole grids."""
