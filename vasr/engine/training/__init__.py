"""The trainer and its components."""
