"""Scoring, training, runs, evaluation and the solver."""
