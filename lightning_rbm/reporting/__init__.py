"""Metrics, cluster profiles, plots, rank tests and Markdown tables."""
