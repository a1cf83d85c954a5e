"""Scores, and what is reported beside them."""
