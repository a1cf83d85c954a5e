"""Which clusters are best: the candidates, the choice among them, and how far to trust it."""
