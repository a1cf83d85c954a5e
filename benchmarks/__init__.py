"""`python -m benchmarks DATA` measures the figures in docs/results.md and docs/speed.md."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
