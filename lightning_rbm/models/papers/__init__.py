"""One file for each paper, with its whole objective and its equation numbers."""
