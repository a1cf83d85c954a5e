"""`Encoder`: the one path from raw rows to embeddings and predictions."""

import copy
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from lightning_rbm.encoder import findings
from lightning_rbm.encoder.attribution import attributions
from lightning_rbm.encoder.drift import DriftMonitor
from lightning_rbm.encoder.given import read_given
from lightning_rbm.encoder.nearness import copied_values, distances, membership
from lightning_rbm.encoder.network import READOUT_WIDTH, Network
from lightning_rbm.encoder.outliers import by_column, describe_outliers
from lightning_rbm.encoder.problems import row_problems
from lightning_rbm.encoder.similarity import nearest_rows
from lightning_rbm.encoder.verdict import verdict_of
from lightning_rbm.errors import DataWarning, InputError, require, require_choice, whole_number
from lightning_rbm.inference.base import Model
from lightning_rbm.inference.intervals import COVERAGE, ESTIMATES
from lightning_rbm.io.joins import joined
from lightning_rbm.io.matrices import SPARSE_SAVING, chunks, concatenated
from lightning_rbm.io.table import Rows, Table, as_table, require_exact
from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.sparse import SparseRows
from lightning_rbm.readouts import Clustering
from lightning_rbm.readouts.decision import checked_threshold, require_two_classes
from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.identifiers import fresh_ids
from lightning_rbm.schema.rules.wording import Wording
from lightning_rbm.schema.sampled import in_own_types
from lightning_rbm.schema.scaler import input_tensor
from lightning_rbm.schema.schema import Schema, require_a_view
from lightning_rbm.storage import encoders

# The scores that do not depend on the threshold.
_WITHOUT_THRESHOLD = "log_loss|roc_auc|average_precision|brier"
# Keeps the seeds derived from a user's seed apart from those of a nearby seed.
SEED_STRIDE = 1_000_003
_NO_PREDICTION = (
    "This model makes no prediction to explain. To see why a row is unusual, use cell_scores."
)


class Encoder(Network):
    """A trained model with its preprocessing. A fit builds one, and `lightning_rbm.load` opens one.

    Its methods take raw rows, as in the training file: a data frame, an array, a sparse matrix, a
    list of rows, or a mapping from view names to any of these. Columns are matched by name, values
    may be missing, and a row's result never depends on the other rows. The frames in a mapping are
    joined on the model's id column, or else on their index. A mapping may leave views out. A
    frame with a result for each row keeps the index of a data frame.

    Args:
        model: The RBMs, with their schema.
    """

    @property
    def classes(self) -> np.ndarray:
        """The clusters or classes, in the order of `predict_proba`'s columns."""
        return self._require_readout().class_array

    @property
    def positive_class(self) -> Any:
        """The class that `threshold` applies to in a binary classifier, and otherwise None."""
        readout = self._require_readout()
        positive = readout.decision_rule.positive
        return None if positive is None else readout.classes[positive]

    @property
    def threshold(self) -> float | None:
        """The probability at or above which `positive_class` is predicted, or None."""
        return self._require_readout().decision_rule.threshold

    def with_threshold(self, threshold: float | None, positive_class: Any = None) -> Self:
        """Return a copy of a binary classifier with another decision threshold.

        Args:
            threshold: Predict the positive class when its probability is at least this. None
                predicts the more probable class.
            positive_class: One of `classes`. By default it is unchanged.
        """
        readout = self._require_readout()
        require(not isinstance(readout, Clustering), "A clustering cannot have a `threshold`.")
        require_two_classes("threshold", len(readout.classes))
        positive = readout.decision_rule.positive
        if positive_class is not None:
            known = " or ".join(map(repr, readout.classes))
            require(positive_class in readout.classes, f"`positive_class` must be {known}.")
            positive = readout.classes.index(positive_class)
        require(positive is not None, "This model stores no positive class. Give `positive_class`.")
        threshold = None if threshold is None else checked_threshold(threshold)
        twin = copy.deepcopy(self)
        rule = replace(readout.decision_rule, positive=positive, threshold=threshold)
        twin._require_readout().decision_rule = rule
        if twin.card and twin.reference and rule != readout.decision_rule:
            scores = {k: v for k, v in twin.card.scores.items() if re.search(_WITHOUT_THRESHOLD, k)}
            scores = scores if positive_class is None else {}
            twin.card = replace(twin.card, scores=scores, leads={}, outcomes=[])
            twin.reference = twin.reference._replace(prediction_counts=torch.empty(0))
        return twin

    @property
    def name_column(self) -> str:
        """The column for cluster names: `name`, or `cluster_name` if the id is called `name`."""
        return "cluster_name" if self.schema.id_column == "name" else "name"

    def with_names(self, names: Mapping[int, str]) -> Self:
        """Return a copy of a clustering with named clusters. Its `encode` adds a column `name`.

        Args:
            names: New names by cluster number. Other clusters keep theirs, and "" removes a name.
        """
        twin = copy.deepcopy(self)
        if not isinstance(twin.readout, Clustering):
            raise InputError("Only clusters have names, and this model is not a clustering.")
        twin.readout.names = findings.merged_names(twin.readout, names)
        return twin

    @property
    def verdict(self) -> str | None:
        """A few sentences on whether the model beats its baseline, or None if that is unknown."""
        verdict = verdict_of(self)
        return verdict.text if verdict else None

    @property
    def rules(self) -> list[str]:
        """The rules between columns, written as the option `rules` accepts them."""
        wording = Wording(self._labelled_schema())
        return [rule.describe(wording) for rule in self.model.rules.rules]

    def profiles(self) -> pd.DataFrame:
        """Return each cluster's size and rule, with a row for each column that sets it apart."""
        frame = pd.DataFrame(findings.card_of(self).profiles)
        require(not frame.empty, "Only clusters have profiles. For this model, use importances.")
        return findings.with_names(frame, self)

    def importances(self) -> pd.DataFrame:
        """Return each training column's `importance`, its `view`, and any reason it is `ignored`.

        A column's importance is its share of the attributions (see `explain`) on training rows.
        """
        require(self.predicts, _NO_PREDICTION)
        shares, ignored = findings.card_of(self).importances, findings.ignored_columns(self)
        require(bool(shares), "This model's read-out has no gradient to explain it by.")
        views = {name: view.name for view in self.schema.views for name in view.columns}
        index = pd.Index(self.schema.inputs, name="column")
        rows = [(shares.get(n, 0.0), views.get(n, ""), ignored.get(n, "")) for n in index]
        frame = pd.DataFrame(rows, index, ["importance", "view", "ignored"])
        return frame.sort_values("importance", ascending=False, kind="stable")

    def changes(self) -> pd.DataFrame:
        """Return how the clusters of the `align_to` model changed: kept, split, merged or gone."""
        frame = pd.DataFrame(findings.card_of(self).changes)
        require(not frame.empty, "This model was fitted without `align_to`, so it has no changes.")
        return findings.with_names(frame.astype({"earlier": "Int64", "cluster": "Int64"}), self)

    def explain(self, rows: Rows) -> pd.DataFrame:
        """Return how much each cell of the `rows` adds to its prediction, by integrated gradients.

        For a cluster or class, the values are log-odds against the second most likely one, and the
        baseline is a typical row of that one (its medians and modes). For a regression they are in
        the label's units, and the baseline is a typical training row. A missing cell gets 0.
        """
        require(self.predicts, _NO_PREDICTION)
        table = joined(rows, self.schema.id_column)
        return _indexed(_stacked(attributions(self, x) for x in self._inputs(table)), table)

    def drift(self, rows: Rows) -> pd.DataFrame:
        """Return how each of the model's columns in the `rows` differs from the training data.

        `score` is the change in the share of rows that are missing, in a category, or beyond a
        decile. `drifted` is true if that change is at least 0.05 and statistically significant.
        `change` describes it in words.
        """
        return self.monitor(rows).columns()

    def prediction_shift(self, rows: Rows) -> pd.DataFrame:
        """Return how often each prediction is made in the new `rows` (`now`) and in `training`.

        `significant` says whether the two shares differ by more than chance. A regression's
        predictions are counted in five ranges.
        """
        return self.monitor(rows).predictions()

    def monitor(self, *tables: Rows) -> DriftMonitor:
        """Return a `DriftMonitor`, to check rows that arrive in batches. Pass it to `encode`.

        Args:
            *tables: Raw rows to start it with.
        """
        monitor = DriftMonitor(self)
        for rows in tables:
            for inputs in self._inputs(rows, allow_empty=True, stay_sparse=True):
                monitor.update(inputs)
        return monitor

    def transform(self, rows: Rows, view: str | None = None) -> np.ndarray:
        """Return the embeddings, as a float32 array of shape (rows, `n_codes`).

        Args:
            rows: Raw rows.
            view: Return this view's embedding alone, which is NaN for a row that lacks the view. By
                default, the embedding is the mean over the views that the row has.
        """
        if view is None:
            return self._map(rows, self, stay_sparse=True)
        require_choice("`view`", view, list(self.scalers))
        index = list(self.scalers).index(view)

        def codes(inputs: Tensor) -> Tensor:
            visible = self.model.visible(inputs)
            hidden = [torch.full_like(mask[:1], i != index) for i, mask in enumerate(visible.masks)]
            layers, present, *_ = self.model(visible.without(hidden))
            return layers[index][-1].where(present[index, :, None], torch.nan)

        return self._map(rows, codes)

    def similar(self, rows: Rows, among: Rows = None, n: int = 10) -> pd.DataFrame:
        """Return each row's nearest neighbours in embedding space, nearest first.

        The columns are `row`, `rank`, `similar` and `distance`. A row is identified by its id or,
        without one, by its frame index, its array position, or its number in a file (from 1).

        Args:
            rows: Raw rows.
            among: The raw rows to search. By default, the other `rows`.
            n: The maximum number of neighbours for each row.
        """
        n = whole_number("n", n)
        others = None if among is None else self._named_codes(among)
        return nearest_rows(self._named_codes(rows), others, n)

    def predict(self, rows: Rows) -> np.ndarray:
        """Return the predicted cluster, class or number for each of the `rows`."""
        outputs = self._map(rows, lambda x: self.output(self.read(x)), stay_sparse=True)
        return outputs[:, 0] if self.readout is None else self.readout.predict(outputs)

    def predict_interval(self, rows: Rows, coverage: float = COVERAGE) -> np.ndarray:
        """Return a regression's prediction intervals: lower and upper bounds, as (rows, 2).

        Args:
            rows: Raw rows.
            coverage: The share of true values that the intervals should contain.
        """
        return self._map(rows, lambda inputs: self.estimates(self.read(inputs), coverage)[:, 1:])

    def predict_proba(self, rows: Rows) -> np.ndarray:
        """Return the probabilities of the `rows`, with a column for each entry of `classes`."""
        self._require_readout()
        return self._map(rows, lambda x: self.probabilities(self.read(x)), stay_sparse=True)

    @torch.no_grad()
    def encode(
        self,
        rows: Rows,
        *,
        outliers: bool = False,
        coverage: float = COVERAGE,
        monitor: DriftMonitor | None = None,
        problems: bool = False,
    ) -> pd.DataFrame:
        """Return the frame that the command `encode` writes and that a served model returns.

        The columns are the id, `prediction`, then `probability_<class>` (classifier), `lower` and
        `upper` (regression) or `name` (named clusters), and last the embedding: `code_1`, `code_2`
        and so on. A column that does not apply to the model is left out.

        Args:
            rows: Raw rows.
            outliers: Whether to add the columns that the method `outliers` returns.
            coverage: The share of true values that a regression's intervals should contain.
            monitor: A `DriftMonitor` to update with these rows.
            problems: Whether to add a column `problems`, which lists each row's unseen categories,
                out-of-range numbers, unexpected missing values and broken rules.
        """

        def encoded(inputs: Tensor) -> pd.DataFrame:
            if monitor is not None:
                monitor.update(inputs)
            return self.to_frame(self.read(inputs), coverage)

        table = joined(rows, self.schema.id_column)
        frame = _stacked(map(encoded, self._inputs(table, stay_sparse=True)))
        if outliers or problems:
            with warnings.catch_warnings(action="ignore", category=DataWarning):  # It has warned.
                added = self.outliers(table) if outliers else pd.DataFrame()
                if problems:
                    added["problems"] = row_problems(self, table, self._inputs(table))
            for name, cells in added.items():
                frame.insert(frame.shape[1] - self.n_codes, name, cells.array)
        return _indexed(self.with_ids(frame, table), table)

    def reconstruct(self, rows: Rows) -> pd.DataFrame:
        """Encode and decode each row, and return the model's columns in their original units.

        Args:
            rows: Raw rows. A view that a row lacks is decoded from its other views.
        """
        table = joined(rows, self.schema.id_column)
        return _indexed(self.schema.decode(self._map(table, self.model.reconstruct)), table)

    def impute(self, rows: Rows) -> pd.DataFrame:
        """Return the rows with the missing values of the model's columns filled in.

        A number gets the valid value nearest to its conditional mean, and a category gets the most
        likely one. Missing views are filled too, and so is a label column if the rows have one.

        Args:
            rows: Raw rows. Known cells and unused columns are kept, as is each column's type and
                notation. Free text is not filled, nor is a cell that a rule leaves blank.
        """
        return self._filled(joined(rows, self.schema.id_column), self.model.impute)

    def impute_draws(self, rows: Rows, n: int = 5, seed: int | None = None) -> list[pd.DataFrame]:
        """Return several copies of the rows, each with its missing values drawn at random.

        This is multiple imputation: the copies reflect both the noise in each cell and the model's
        own uncertainty. Analyse each copy, and pool the results by Rubin's rules.

        Args:
            rows: Raw rows.
            n: The number of copies.
            seed: Makes the result repeatable. By default each call gives new values.
        """
        require(n > 0, "The number of draws must be 1 or more.")
        table, seed = joined(rows, self.schema.id_column), self._generator(seed).initial_seed()
        # The chunks of a file share each draw's model, but not its noise.
        first_row = 0 if table.row_numbers is None else int(min(table.row_numbers[:1], default=0))
        of_rows, of_models = (self._generator(seed ^ (n * SEED_STRIDE)) for n in (2 * first_row, 1))

        def draw(model: Model, inputs: Tensor) -> Tensor:
            return model.draw(inputs, model.known(inputs), of_rows)

        models = (self.model.perturbed(of_models) for _ in range(n))
        return [self._filled(table, partial(draw, model)) for model in models]

    @torch.no_grad()
    def sample(
        self,
        n: int,
        seed: int | None = None,
        *,
        given: Mapping[str, Any] | None = None,
        complete: bool = False,
    ) -> pd.DataFrame:
        """Return synthetic rows in their columns' own types, with new ids and any label.

        The rows obey the `rules`, and have missing values as the real rows do. The papers' models
        use Gibbs sampling, and do not accept `given`.

        Args:
            n: The number of rows.
            seed: Makes the result repeatable. By default each call gives new rows.
            given: Fixed values by column name. The other columns are drawn conditional on them.
            complete: Whether to leave no missing values, except those that a rule requires.
        """
        require(n > 0, "The number of samples must be 1 or more.")
        generator, schema = self._generator(seed), self._labelled_schema()
        is_fixed = torch.full((1, len(schema.features)), False)
        if given is None:
            features = self.model.sample(n, generator)
        else:
            row, is_fixed = read_given(self.model, schema, given)
            features = self.model.draw(row.expand(n, -1), is_fixed.expand(n, -1), generator)
        rng = np.random.default_rng(generator.initial_seed())
        ids = {name: fresh_ids(n, own, rng) for name, own in schema.identifiers.items()}
        if not complete:
            features = self.model.rules.with_gaps(features, is_fixed[0], rng)
        frame = schema.decode(features.numpy())
        if (whole := self.model.whole_features) is not None:  # Earlier releases gave plain floats.
            frame = in_own_types(frame, schema, whole)
        if self.model.label is not None and self.readout is not None:  # In the classes' own type.
            frame[schema.inputs[-1]] = self.classes[features[:, -1].long().numpy()]
        return pd.concat([pd.DataFrame(ids), frame], axis=1) if ids else frame

    @torch.no_grad()
    def nearness(self, samples: Rows, rows: Rows, held_out: Rows = None) -> dict[str, float]:
        """Measure how much synthetic rows reveal about real ones. Distances are standardised.

        `sample_distance` is the mean distance from a sample to the nearest real row, and
        `row_distance` is the same between real rows. `copied_share` is the share of samples that
        equal a real row. `copied_value_share` is the share that repeat a real identifier, or a rare
        number or category.

        Args:
            samples: What `sample` returned. The first 1,000 are compared.
            rows: Real rows, usually those of the fit.
            held_out: Real rows that the model has not seen. They add `held_out_distance`, their
                mean distance to the nearest of `rows`, and `membership_auc`, which is above 0.5 if
                the samples lie closer to `rows` than to the held-out rows.
        """
        tables = joined(samples, self.schema.id_column), joined(rows, self.schema.id_column)
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # Of rare categories.
            features = self.cells(tables[0]), self.cells(tables[1])
            others = None if held_out is None else self.cells(held_out)
        found = distances(self.model, *features) | copied_values(self.schema, tables, features)
        return found if others is None else found | membership(self.model, *features, others)

    def score_samples(self, rows: Rows) -> np.ndarray:
        """Return minus the `outlier_score` of each of the `rows`, so that outliers score low.

        The papers' models and a plain RBM return `log_likelihood` instead.
        """
        return self._map(rows, self.model.score, mark_unseen=self.model.has_conditionals)

    @torch.no_grad()
    def outliers(self, rows: Rows) -> pd.DataFrame:
        """Return how unusual each of the `rows` is, and which of its cells make it so.

        `outlier_score` is the squared Mahalanobis distance per observed value, so about 1 is
        typical. `outlier_percentile` is the percentage of training rows that score lower. If that
        is 90 or more, `outlier_columns` names up to three columns with the highest `cell_scores`. A
        row scores above all training rows if it has an unseen category or option in a column where
        those are not usual, has a new value in a constant or two-valued column, or breaks a rule. A
        model with `rules` lists the broken ones in `broken_rules`.
        """
        table = joined(rows, self.schema.id_column)
        parts = self._inputs(table, mark_unseen=True)
        return _indexed(_stacked(describe_outliers(self.model, x) for x in parts), table)

    def cell_scores(self, rows: Rows) -> pd.DataFrame:
        """Return how many standard deviations each cell of the `rows` is from its expected value.

        The score is the larger of two distances: from the column's mean, and from the value that
        the row's other cells predict. A missing cell gets NaN.
        """
        table = joined(rows, self.schema.id_column)
        scores = self._map(table, self.model.cell_scores, mark_unseen=True)
        return _indexed(by_column(self.schema, scores), table)

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        """Return the log-likelihood of the observed cells in each of the `rows`.

        A default model bins its numbers, and returns the log-probability of the row's bins and
        categories. A plain RBM scores the scaled values under its first layers, and the result is
        normalised only if the hidden units are Bernoulli.
        """
        return self._map(rows, self.model.log_likelihood)

    def cells(self, rows: Rows, *, allow_empty: bool = False) -> Tensor:
        """Return the input tensor that `forward` takes, to use the encoder inside another model.

        It holds the unscaled features in float64, with each category as its position and NaN for a
        missing value.

        Args:
            rows: Raw rows.
            allow_empty: Whether to accept a row in which every value is missing.
        """
        return torch.cat(list(self._inputs(rows, allow_empty)))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the encoder as JSON and safetensors, for `lightning_rbm.load` to open.

        Args:
            folder: Where to write. It is created if need be, and an encoder in it is replaced.
        """
        description, tensors = self.describe(), self.state_dict() | self.reference_tensors()
        if self.custom_classes:
            self.restore(description, tensors)  # A class that cannot be loaded should fail now.
        encoders.write(Path(folder), description, tensors)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Open the encoder saved in `folder`. Import the modules of its `custom_classes` first."""
        return cls.restore(*encoders.read(Path(folder)))

    @torch.no_grad()
    def to_frame(self, activations: Activations, coverage: float = COVERAGE) -> pd.DataFrame:
        """Return what `encode` gives, without the id.

        Args:
            activations: What `read` returned for the rows.
            coverage: The share of true values that a regression's intervals should contain.
        """
        columns: dict[str, np.ndarray] = {}
        if self.readout is not None:
            columns = self.readout.columns(self.probabilities(activations).cpu().numpy())
            if self.names:
                columns[self.name_column] = findings.names_of(columns["prediction"], self)
        elif self.predicts_numbers:
            estimates = self.estimates(activations, coverage).cpu().numpy()
            columns = dict(zip(ESTIMATES, estimates.T, strict=True))
        codes = activations.codes.float().cpu().numpy()
        return pd.DataFrame(columns | {f"code_{n}": code for n, code in enumerate(codes.T, 1)})

    def with_ids(self, frame: pd.DataFrame, table: Table) -> pd.DataFrame:
        """Insert the id column of `table`, if it has one, at the front of `frame`."""
        name = self.schema.id_column
        if name and (copies := table.ids or list(filter(None, [table.find(name)]))):
            require_exact(ids := table.merged(copies), f"The id {name!r}")
            frame.insert(0, name, ids, allow_duplicates=True)
        return frame

    def _named_codes(self, rows: Rows) -> pd.DataFrame:
        table = joined(rows, self.schema.id_column)
        codes, ids = pd.DataFrame(self.transform(table)), self.with_ids(pd.DataFrame(), table)
        if not ids.empty:
            return codes.set_axis(ids.iloc[:, 0])
        if table.row_numbers is not None:  # It comes from a file.
            return codes.set_axis(np.asarray(table.row_numbers) + 1)
        return _indexed(codes, table)

    def _generator(self, seed: int | None) -> Generator:
        generator = Generator(self.device)
        return generator.manual_seed(generator.seed() if seed is None else seed)

    def _labelled_schema(self) -> Schema:
        """The schema, with a supervised model's label added as a last view of one column."""
        if (label := self.model.label) is None:
            return self.schema
        if self.readout is not None:  # An estimator names the classes after the fit.
            classes = {"categories": map(str, self.readout.classes)}
            column = Category.restore(label.name, label.categories[0].state_dict() | classes)
            label = replace(label, categories=(column,))
        return self.schema.with_label(label)

    @torch.no_grad()
    def _filled(self, table: Table, fill: Callable[[Tensor], Tensor]) -> pd.DataFrame:
        model = self.model
        label = model.label and table.has_header and table.find(model.label.name)
        schema = self._labelled_schema() if label else self.schema
        parts = self._inputs(table, allow_empty=model.has_conditionals, schema=schema)
        features = concatenated(map(fill, parts), torch.cat).numpy()
        frame = schema.fill(table, features, model.whole_features, model.has_conditionals)
        if label and self.readout is not None and table.as_given(label).isna().all():
            frame[schema.inputs[-1]] = self.classes[features[:, -1].astype(int)]  # In their type.
        return _indexed(frame, table)

    @torch.no_grad()
    def _map(self, rows: Rows, output: Callable[[Tensor], Tensor], **how: Any) -> np.ndarray:
        values = concatenated((output(x).cpu() for x in self._inputs(rows, **how)), torch.cat)
        # An encoder may have been cast to bfloat16, which NumPy lacks.
        return values.to(torch.promote_types(values.dtype, torch.float32)).numpy()

    def _inputs(
        self,
        rows: Rows,
        allow_empty: bool = False,
        stay_sparse: bool = False,
        mark_unseen: bool = False,
        schema: Schema | None = None,
    ) -> Iterator[Tensor]:
        """Yield the input tensor in chunks of rows. Sparse chunks hold more rows.

        With `mark_unseen`, an answer that the model has not learnt becomes infinity.
        """
        schema = schema or self.schema
        width = schema.width
        for table in _tables(rows, schema.id_column):
            views = schema.encode(table, np.inf if mark_unseen else np.nan)
            for view in () if allow_empty else schema.views:
                view.warn_of_empty_columns(views[view.name])
            (name, first), *others = views.items()
            if stay_sparse and not others and self.scalers[name].keeps_sparse(first):
                parts = chunks(len(table), max(READOUT_WIDTH, width // SPARSE_SAVING))
                yield from (SparseRows.of(first[chunk]).double() for chunk in parts)
                continue
            for chunk in chunks(len(table), max(READOUT_WIDTH, width)):
                inputs = torch.cat([input_tensor(view[chunk]) for view in views.values()], 1)
                if not (allow_empty or schema.has_checklist):
                    require_a_view(~inputs.isnan().all(1).numpy(), table, chunk.start)
                yield inputs


def _tables(rows: Rows, id_column: str | None) -> Iterator[Table]:
    """An array comes in chunks, since it may be mapped from a file larger than memory."""
    if not isinstance(rows, np.ndarray) or rows.ndim != 2:
        yield joined(rows, id_column)
        return
    for chunk in chunks(*rows.shape):
        yield replace(as_table(rows[chunk]), row_numbers=range(len(rows))[chunk])


def _stacked(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return concatenated(frames, partial(pd.concat, ignore_index=True))


def _indexed(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    return frame if table.index is None else frame.set_axis(table.index)
