"""`vasr reproduce`: the papers' tables, and how each cell is measured."""
