"""`lightning compare`: run a comparison, and write its report."""

import sys
from argparse import Namespace
from pathlib import Path

from lightning_rbm.comparison.plan import Plan
from lightning_rbm.comparison.report import Report
from lightning_rbm.comparison.runner import Comparison, cells_of
from lightning_rbm.errors import TrainingError
from lightning_rbm.reporting import markdown
from lightning_rbm.storage.recipes import read_config, recipe_name
from lightning_rbm.tracking.run_state import ending_on_failure
from lightning_rbm.tracking.store import Store, failing_fast
from lightning_rbm.training.trainer import quiet_libraries


def compare(options: Namespace) -> None:
    """Run every method of a recipe on every data set. Finished runs are not repeated."""
    written = {key: value for name in options.config for key, value in read_config(name).items()}
    flags = {key: value for key in ("folder", "seeds", "score") if (value := vars(options)[key])}
    plan = Plan.read(written | flags)
    recipe = recipe_name(options.config)
    with quiet_libraries(), failing_fast():
        cells = cells_of(plan)
        folder = Path(options.output or Path("comparisons", recipe))
        folder.mkdir(parents=True, exist_ok=True)
        store = Store()
        comparison = Comparison(store, options.experiment, recipe, options.fresh)
        if done := sum(comparison.finished(cell) is not None for cell in cells):
            print(
                f"{done} of {len(cells)} cells are done already; --fresh starts anew.",
                file=sys.stderr,
            )
        report = Report(comparison.run(cells, plan.ranked_score), plan.task, plan.ranked_score)
        with ending_on_failure(store, comparison.id):
            comparison.log_report(report, report.write(recipe, folder))
            comparison.end(failed=len(report.failures) > 0)

    if plan.ranked_score in report.scores:
        print(markdown.table(report.table(plan.ranked_score), plan.ranked_score), end="\n\n")
    print(report.tests(), end="\n\n")
    print(report.verdict())
    print(f"Every score is in {folder / 'report.md'}, and in the run {comparison.id}.")
    if len(report.failures):
        first = report.failures.iloc[0]
        raise TrainingError(
            f"{len(report.failures)} of {len(cells)} cells failed; the same command tries them "
            f"again. The first: {first['method']} on {first['set']}: {first['error']}"
        )
