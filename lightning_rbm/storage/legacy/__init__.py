"""The forward passes that only the models of releases 0.1 and 0.5 need. Nothing here is fitted."""
