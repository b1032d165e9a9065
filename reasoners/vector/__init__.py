"""Reasoners on a backbone's pooled vectors."""
