"""A comparison's tables, tests and plot."""

import json
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lightning_rbm.comparison.plan import CALIBRATION, SCORES, Task
from lightning_rbm.io.writers import atomic_write, write_table
from lightning_rbm.reporting import markdown, pictures, ranks
from lightning_rbm.reporting.metrics import LOWER_IS_BETTER


@dataclass
class Report:
    """The results of a comparison.

    Args:
        results: A row for each cell, as `Comparison.run` returns them.
        task: The plan's task.
        ranked_score: The score that the methods are ranked by.
    """

    results: pd.DataFrame
    task: Task
    ranked_score: str

    @cached_property
    def scores(self) -> list[str]:
        """The names of the scores in the results."""
        return [s for s in (*SCORES[self.task], "clusters", "seconds") if s in self.results]

    @property
    def failures(self) -> pd.DataFrame:
        """The failed cells and their errors."""
        return self.results.dropna(subset="error")[["set", "method", "seed", "fold", "error"]]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Mean and standard deviation by data set and method; NaN if any of its cells failed."""
        groups = self.results.groupby(["set", "method"], sort=False)
        columns = {"cells": groups.size(), "failed": groups["error"].count()}
        for name in self.scores:
            complete = groups[name].count() == groups.size()
            columns[f"{name}_mean"] = groups[name].mean().where(complete)
            columns[f"{name}_std"] = groups[name].std().where(complete)
        return pd.DataFrame(columns).reset_index()

    def grid(self, column: str) -> pd.DataFrame:
        """Pivot a `column` of the summary to data sets by methods."""
        summary = self.summary
        table = summary.pivot(index="set", columns="method", values=column)
        return table.loc[summary["set"].unique(), summary["method"].unique()]

    def table(self, score: str) -> pd.DataFrame:
        """Format a `score` as "mean ± std", with a last row for the mean over the data sets."""
        means, stds, failed = map(self.grid, (f"{score}_mean", f"{score}_std", "failed"))
        digits = 1 if score in ("clusters", "seconds") else 3

        def shown(mean: float, std: float, failures: float) -> str:
            if np.isnan(mean):
                return f"{failures:.0f} failed" if np.nan_to_num(failures) else ""
            return f"{mean:.{digits}f}" + ("" if np.isnan(std) else f" ± {std:.{digits}f}")

        text = np.vectorize(shown, otypes=[object])
        overall = text(means.mean(skipna=False), np.nan, failed.sum())
        rows = np.vstack([text(means, stds, failed), overall])
        return pd.DataFrame(rows, [*means.index, "Mean"], means.columns)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """Mean scores, higher being better, of the methods that have one on every data set."""
        if self.ranked_score not in self.scores:
            return pd.DataFrame()
        means = self.grid(f"{self.ranked_score}_mean").dropna(axis=1)
        return -means if self.ranked_score in LOWER_IS_BETTER else means

    @property
    def can_rank(self) -> bool:
        """Whether there are enough data sets and methods for the rank tests."""
        return self.ranked.shape[0] >= 2 and self.ranked.shape[1] >= 3

    def tests(self) -> str:
        """Return the rank tests as Markdown."""
        if not self.can_rank:
            return "No rank tests: they need at least 3 methods scored on 2 or more data sets."
        aligned, friedman = ranks.aligned_ranks_test(self.ranked), ranks.friedman_test(self.ranked)
        mean_ranks = pd.DataFrame(
            {"Mean rank": friedman.mean_ranks, "Mean aligned rank": aligned.mean_ranks}
        )
        lines = [
            f"- Friedman aligned ranks: T = {aligned.statistic:.2f}, p = {aligned.p_value:.2g}",
            f"- Friedman: chi-square = {friedman.statistic:.2f}, p = {friedman.p_value:.2g}",
            f"- Nemenyi: a difference in mean rank of {ranks.critical_difference(self.ranked):.2f} "
            f"or more is significant at p < {ranks.ALPHA}",
        ]
        if unranked := [m for m in self.results["method"].unique() if m not in self.ranked]:
            lines.append(f"- Not ranked (score missing): {markdown.escape(', '.join(unranked))}")
        shown = mean_ranks.sort_values("Mean rank").map("{:.2f}".format)
        return "\n".join(lines) + "\n\n" + markdown.table(shown, "Method")

    def markdown(self, title: str) -> str:
        """Return the whole report as a Markdown page with this `title`."""
        parts = [f"# {markdown.escape(title)}", "Mean ± standard deviation over seeds and folds."]
        for score in self.scores:
            parts += [f"## {score}", markdown.table(self.table(score), "Set")]
        parts += [f"## Rank tests on {self.ranked_score}", self.tests()]
        if self.can_rank:
            p_values = ranks.nemenyi_p_values(self.ranked).map("{:.3f}".format)
            parts += ["![Critical differences](critical-difference.png)"]
            parts += ["Nemenyi's p-values:", markdown.table(p_values)]
        if CALIBRATION in self.results:
            parts += ["## Calibration", "![Calibration](calibration.png)"]
        if len(self.failures):
            parts += ["## Failed cells", markdown.table(self.failures.set_index("set"), "set")]
        return "\n\n".join(parts) + "\n"

    def plot(self) -> Figure:
        """Draw the critical-difference diagram."""
        from scikit_posthocs import critical_difference_diagram  # Slow to import.

        figure = Figure(figsize=(9, 1.6 + 0.2 * self.ranked.shape[1]), layout="constrained")
        axes = figure.subplots()
        critical_difference_diagram(
            ranks.friedman_test(self.ranked).mean_ranks,
            ranks.nemenyi_p_values(self.ranked),
            ax=axes,
            label_props={"parse_math": False},
            color_palette=dict.fromkeys(self.ranked, "C0"),
        )
        title = f"Mean rank by {self.ranked_score}. Joined methods do not differ significantly."
        axes.set_title(title, fontsize=10)
        return figure

    def calibration_plot(self) -> Figure:
        """Draw each data set's calibration, with a method's test rows of all seeds and folds."""
        panels: dict[str, dict[str, np.ndarray]] = {}
        cells = self.results.dropna(subset=CALIBRATION).groupby(["set", "method"], sort=False)
        for (name, method), stored in cells[CALIBRATION]:
            subjects, bins = zip(*map(json.loads, stored), strict=True)
            panels.setdefault(f"{name}: {subjects[0]}", {})[method] = np.sum(bins, 0)
        return pictures.calibration("Calibration on the test folds", panels)

    def write(self, title: str, folder: Path) -> list[Path]:
        """Write the page with this `title`, the tables and the plot to `folder`, and list them."""
        files = [folder / name for name in ("report.md", "summary.csv", "cells.csv")]
        with atomic_write(files[0]) as partial:
            partial.write_text(self.markdown(title), encoding="utf-8")
        write_table([self.summary], files[1])
        write_table([self.results.drop(columns=CALIBRATION, errors="ignore")], files[2])
        if CALIBRATION in self.results:
            files.append(folder / "calibration.png")
            with (
                atomic_write(files[-1]) as partial,
                matplotlib.rc_context(pictures.STYLE),
                warnings.catch_warnings(),
            ):
                warnings.filterwarnings("ignore", "Glyph .* missing")
                self.calibration_plot().savefig(partial)
        if self.can_rank:
            files.append(folder / "critical-difference.png")
            with atomic_write(files[-1]) as partial:
                self.plot().savefig(partial, dpi=120)
        return files
