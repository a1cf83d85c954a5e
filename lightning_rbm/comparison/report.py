"""A comparison's tables, tests and plot."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lightning_rbm.comparison.plan import SCORES, Task
from lightning_rbm.reporting import markdown, ranks


@dataclass
class Report:
    # A row for each cell.
    results: pd.DataFrame
    task: Task
    ranked_score: str

    @cached_property
    def scores(self) -> list[str]:
        return [
            name for name in (*SCORES[self.task], "clusters", "seconds") if name in self.results
        ]

    @property
    def failures(self) -> pd.DataFrame:
        return self.results.loc[
            self.results["error"].notna(), ["set", "method", "seed", "fold", "error"]
        ]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each set and method. One failed cell leaves its mean empty."""
        groups = self.results.groupby(["set", "method"], sort=False)
        columns = {"cells": groups.size(), "failed": groups["error"].count()}
        for name in self.scores:
            whole = groups[name].count() == groups.size()
            columns[f"{name}_mean"] = groups[name].mean().where(whole)
            columns[f"{name}_std"] = groups[name].std().where(whole)
        return pd.DataFrame(columns).reset_index()

    def grid(self, column: str) -> pd.DataFrame:
        """A column of the summary, with a row for each set and a column for each method."""
        summary = self.summary
        table = summary.pivot(index="set", columns="method", values=column)
        return table.loc[summary["set"].unique(), summary["method"].unique()]

    def table(self, score: str) -> pd.DataFrame:
        """Mean ± standard deviation, as text, with the mean over the sets below."""
        means, deviations, failed = (
            self.grid(c) for c in (f"{score}_mean", f"{score}_std", "failed")
        )
        digits = 1 if score in ("clusters", "seconds") else 3

        def shown(mean: float, deviation: float, failures: float) -> str:
            if np.isnan(mean):
                return f"{failures:.0f} failed" if np.nan_to_num(failures) else ""
            return f"{mean:.{digits}f}" + (
                f" ± {deviation:.{digits}f}" if not np.isnan(deviation) else ""
            )

        text = np.vectorize(shown, otypes=[object])
        overall = text(means.mean(skipna=False), np.nan, failed.sum())
        rows = np.vstack([text(means, deviations, failed), overall])
        return pd.DataFrame(rows, [*means.index, "Mean"], means.columns)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The methods that have every score, with higher always better."""
        if self.ranked_score not in self.scores:
            return pd.DataFrame()
        means = self.grid(f"{self.ranked_score}_mean").dropna(axis=1)
        return -means if self.ranked_score == "log_loss" else means

    @property
    def can_rank(self) -> bool:
        return self.ranked.shape[0] >= 2 and self.ranked.shape[1] >= 3

    def tests(self) -> str:
        if not self.can_rank:
            return (
                "The rank tests need two sets or more, and three methods or more with every score."
            )
        aligned, friedman = ranks.aligned_ranks_test(self.ranked), ranks.friedman_test(self.ranked)
        mean_ranks = pd.DataFrame(
            {"Mean rank": friedman.mean_ranks, "Mean aligned rank": aligned.mean_ranks}
        )
        lines = [
            f"- Friedman aligned ranks: T = {aligned.statistic:.2f}, p = {aligned.p_value:.2g}",
            f"- Friedman: chi-square = {friedman.statistic:.2f}, p = {friedman.p_value:.2g}",
            f"- Nemenyi: mean ranks that differ by {ranks.critical_difference(self.ranked):.2f} "
            f"or more differ at p < {ranks.ALPHA}",
        ]
        if unranked := [m for m in self.results["method"].unique() if m not in self.ranked]:
            lines.append(
                f"- Not ranked, for lack of a score: {markdown.escape(', '.join(unranked))}"
            )
        shown = mean_ranks.sort_values("Mean rank").map("{:.2f}".format)
        return "\n".join(lines) + "\n\n" + markdown.table(shown, "Method")

    def markdown(self, title: str) -> str:
        parts = [f"# {markdown.escape(title)}", "Mean ± standard deviation over seeds and folds."]
        for score in self.scores:
            parts += [f"## {score}", markdown.table(self.table(score), "Set")]
        parts += [f"## Rank tests on {self.ranked_score}", self.tests()]
        if self.can_rank:
            p_values = ranks.nemenyi_p_values(self.ranked).map("{:.3f}".format)
            parts += ["![Critical differences](critical-difference.png)"]
            parts += ["Nemenyi's p-values:", markdown.table(p_values)]
        if len(self.failures):
            parts += ["## Failed cells", markdown.table(self.failures.set_index("set"), "set")]
        return "\n\n".join(parts) + "\n"

    def plot(self) -> Figure:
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
        axes.set_title(
            f"Mean rank by {self.ranked_score}. A bar joins methods that do not clearly differ.",
            fontsize=10,
        )
        return figure
