"""Reasoners on the symbolic descriptions of Raven panels."""
