"""The commands that measure the figures in docs/results.md and docs/speed.md."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def last_commit() -> str:
    """Return the last commit that changed the package."""
    command = ["git", "log", "-1", "--format=%h", "--", "lightning_rbm"]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()
