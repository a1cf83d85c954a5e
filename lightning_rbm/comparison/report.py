"""A comparison's tables, tests and plot."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lightning_rbm.comparison.plan import CALIBRATION, SCORES, Task
from lightning_rbm.errors import listing
from lightning_rbm.io.writers import atomic_write, write_table
from lightning_rbm.reporting import markdown, pictures, ranks
from lightning_rbm.reporting.metrics import LOWER_IS_BETTER


@dataclass
class Report:
    """The tables and plots of a comparison. `results` is what `Comparison.run` returns."""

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
        table = self.summary.pivot(index="set", columns="method", values=column)
        return table.loc[self.results["set"].unique(), self.results["method"].unique()]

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
        """Mean scores of the methods that have one on every data set. Higher is better."""
        if self.ranked_score not in self.scores:
            return pd.DataFrame()
        means = ranks.with_ties(self.grid(f"{self.ranked_score}_mean").dropna(axis=1))
        return -means if self.ranked_score in LOWER_IS_BETTER else means

    @property
    def winners(self) -> list[str]:
        """The methods with the best mean of the ranked score. There are several if they tie."""
        if self.ranked.empty:
            return []
        means = ranks.with_ties(self.ranked.mean().to_frame())[0]
        return means.index[means == means.max()].tolist()

    def verdict(self) -> str:
        """Name the winners, and say whether their lead is statistically significant."""
        if not (winners := self.winners):
            return f"No method has the score {self.ranked_score} on every data set, so none wins."
        best = f"The best mean {self.ranked_score} is that of {listing(winners)}."
        if not self.can_rank or len(winners) == self.ranked.shape[1]:
            return best
        mean_ranks = ranks.friedman_test(self.ranked).mean_ranks
        behind = mean_ranks - mean_ranks[winners[0]] >= ranks.critical_difference(self.ranked)
        if not behind.any():
            return f"{best} Its lead is not significant."
        return f"{best} It ranks significantly better than {listing(behind.index[behind])}."

    def overview(self) -> str:
        """The `verdict` and the table of the ranked score, as Markdown."""
        parts = [markdown.escape(self.verdict())]
        if self.ranked_score in self.scores:
            parts.append(markdown.table(self.table(self.ranked_score), self.ranked_score))
        return "\n\n".join(parts)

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

    def markdown(self, title: str, plots: Mapping[str, Path]) -> str:
        """Return the whole report as a Markdown page that links to the plots' files."""
        parts = [f"# {markdown.escape(title)}", markdown.escape(self.verdict())]
        parts += ["Mean ± standard deviation over seeds and folds."]
        for score in self.scores:
            parts += [f"## {score}", markdown.table(self.table(score), "Set")]
        parts += [f"## Rank tests on {self.ranked_score}", self.tests()]
        if self.can_rank:
            p_values = ranks.nemenyi_p_values(self.ranked).map("{:.3f}".format)
            parts += [f"![Critical differences]({plots['critical-difference'].name})"]
            parts += ["Nemenyi's p-values:", markdown.table(p_values)]
        if CALIBRATION in self.results:
            parts += ["## Calibration", f"![Calibration]({plots['calibration'].name})"]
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
        """Draw each data set's calibration curves, pooled over the seeds and folds."""
        panels: dict[str, dict[str, np.ndarray]] = {}
        cells = self.results.dropna(subset=CALIBRATION).groupby(["set", "method"], sort=False)
        for (name, method), stored in cells[CALIBRATION]:
            subjects, bins = zip(*map(json.loads, stored), strict=True)
            panels.setdefault(f"{name}: {subjects[0]}", {})[method] = np.sum(bins, 0)
        return pictures.calibration("Calibration on the test folds", panels)

    def write(self, title: str, folder: Path) -> list[Path]:
        """Write the page, the tables and the plots to a folder, and return their paths."""
        for name, suffix in product(("calibration", "critical-difference"), (".png", ".svg")):
            (folder / f"{name}{suffix}").unlink(missing_ok=True)  # Those of an earlier plan.
        plots = pictures.write(self._figures(), folder)
        with atomic_write(page := folder / "report.md") as partial:
            partial.write_bytes(self.markdown(title, plots).encode())
        write_table([self.summary], summary := folder / "summary.csv")
        scores = self.results.drop(columns=CALIBRATION, errors="ignore")
        write_table([scores], cells := folder / "cells.csv")
        return [*plots.values(), page, summary, cells]

    def _figures(self) -> pictures.Figures:
        if CALIBRATION in self.results:
            yield "calibration", self.calibration_plot()
        if self.can_rank:
            yield "critical-difference", self.plot()
