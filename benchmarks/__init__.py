"""The commands that rebuild the tables in docs/results.md."""
