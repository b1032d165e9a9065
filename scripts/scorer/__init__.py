"""Training data and training loops for the weights that `adaptive` ships with."""
