"""Reasoners on the pixels of drawn panels."""
