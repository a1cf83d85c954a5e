"""The MLflow run of one fit: its parameters, metrics and plots."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning.pytorch.loggers import MLFlowLogger
from mlflow.entities import Dataset, DatasetInput, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from lightning_rbm import __version__
from lightning_rbm.models import ExpPCRBM
from lightning_rbm.schema.source import Source
from lightning_rbm.storage.recipes import stamped
from lightning_rbm.tracking.artifacts import write_artifacts
from lightning_rbm.tracking.failures import is_full_disk
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.model_page import clustering_tags
from lightning_rbm.tracking.run_state import (
    callers_run,
    clear_error,
    create_run,
)
from lightning_rbm.tracking.store import STORE_ERRORS, Store, retry_on_conflict
from lightning_rbm.training.lifecycle import EncoderModule
from lightning_rbm.training.resuming import settings


@dataclass
class RunOptions:
    """The MLflow run.

    Args:
        name: The run's name. By default, the names of the recipe and the data, with a number from
            the second such run on.
        experiment: The experiment to file it under. By default the one that MLflow is set to, or
            lightning_rbm.
        pictures: Whether to draw the run's pictures, which takes a few seconds.
        members: Whether a clustering logs members.csv, which holds every row's id and cluster.
    """

    name: str | None = None
    experiment: str | None = None
    pictures: bool = True
    members: bool = True


class Run:
    """The MLflow run of a fit. Get one from `start` or `reopen`.

    Args:
        store: The store that holds the run.
        run_id: The id of an existing run.
    """

    def __init__(self, store: Store, run_id: str) -> None:
        self.store = store
        self.id = run_id
        self.name = store.client.get_run(run_id).info.run_name

    @classmethod
    def start(cls, store: Store, options: RunOptions, recipe: str, source: Source) -> "Run":
        """Use the caller's active run if there is one, or else create a run for this fit."""
        client = store.client
        tags = {"data_fingerprint": source.fingerprint, "lightning_rbm_version": __version__}
        callers = None if options.experiment else callers_run(store)
        if callers is None:
            experiment = store.experiment_id(options.experiment)
        elif "data_fingerprint" in (run := client.get_run(callers)).data.tags:
            # A run cannot hold the parameters of two fits.
            experiment, tags[MLFLOW_PARENT_RUN_ID] = run.info.experiment_id, callers
        else:
            client.update_run(callers, "RUNNING", options.name)
            client.log_batch(callers, tags=[RunTag(*tag) for tag in tags.items()])
            return cls(store, callers)
        if options.name:
            return cls(store, client.create_run(experiment, None, tags, options.name).info.run_id)
        return cls(store, create_run(store, experiment, f"{recipe} on {_short_name(source)}", tags))

    @classmethod
    def reopen(cls, store: Store, run_id: str) -> "Run | None":
        """Mark `run_id` as running again. Returns None if it is not in `store`, or is deleted."""
        try:
            if store.client.get_run(run_id).info.lifecycle_stage != "active":
                return None
        except MlflowException:
            return None
        clear_error(store, run_id)
        store.client.update_run(run_id, status="RUNNING")
        return cls(store, run_id)

    def log_inputs(self, recipe: str, model: EncoderModule, config: str) -> None:
        """Log what is known before training.

        Args:
            recipe: The recipe's name.
            model: The model, with its data prepared.
            config: The whole configuration as YAML. Parameters are cut short, but this is not.
        """
        client, source = self.store.client, model.data.source
        client.log_text(self.id, stamped(without_passwords(config)), "config.yaml")
        taken = client.get_run(self.id).data.params  # The caller's own cannot be changed.
        params = [param for param in _parameters(recipe, model) if param.key not in taken]
        client.log_batch(self.id, params=params)
        dataset = Dataset(
            name=_short_name(source),
            digest=source.fingerprint,
            source_type="local",
            source=json.dumps({"uri": source.name}),
            profile=json.dumps({"num_rows": source.n_rows}),
        )
        retry_on_conflict(lambda: client.log_inputs(self.id, [DatasetInput(dataset)]))

    def log_results(self, model: EncoderModule, options: RunOptions) -> None:
        """Log a fitted `model`'s scores and profiles, and its plots if `options` ask for them."""
        client = self.store.client
        logged = client.get_run(self.id).data.metrics
        for name, value in model.scores.items():  # In case the logger gave up.
            if logged.get(name) != value:
                client.log_metric(self.id, name, value)
        if model.collapse:
            client.set_tag(self.id, "collapse", model.collapse)
        if model.result and model.result.lacks_structure:
            client.set_tag(self.id, "cluster_structure", "none")
        for name, text in clustering_tags(model.encoder.card).items():
            client.set_tag(self.id, name, text)
        if isinstance(model, ExpPCRBM) and model.encoder.positive_class is not None:
            client.set_tag(self.id, "positive_class", str(model.encoder.positive_class))
            if model.encoder.threshold is not None:
                client.log_metric(self.id, "threshold", model.encoder.threshold)
        if (stability := model.encoder.stability) is not None:
            client.log_metric(self.id, "least_stability", stability.min())
        with TemporaryDirectory() as scratch:
            write_artifacts(model, Path(scratch), options.pictures, options.members)
            client.log_artifacts(self.id, scratch)


class FaultTolerantLogger(MLFlowLogger):
    """An MLflow logger that warns and stops logging if the store fails, so that training goes on.

    Args:
        store: The store of the run.
        run_id: The run to log to.
    """

    def __init__(self, store: Store, run_id: str) -> None:
        super().__init__(tracking_uri=store.uri, run_id=run_id)
        with store.as_default():
            _ = self.experiment  # Its first use changes MLflow's global store.
        self._lost = False

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self._lost:
            return
        try:
            super().log_metrics(metrics, step)
        except STORE_ERRORS as error:
            self._lost = True
            cause = "is on a full disk" if is_full_disk(error) else "does not answer"
            warnings.warn(f"The MLflow store {cause}; training goes on.", stacklevel=1)

    def finalize(self, status: str = "success") -> None:
        """Leave the run open: it ends only once its model is registered."""


def _short_name(source: Source) -> str:
    return Path(source.name).name[:100]


def _parameters(recipe: str, model: EncoderModule) -> list[Param]:
    data = model.data
    values: Mapping[str, Any] = {
        "recipe": recipe,
        "model": type(model).__name__,
        **settings(model),
        "seed": model.seed,
        "data": data.source.name,
        "label": data.source.reader.label,
        "views": data.source.reader.views or None,
        "scaling": ", ".join(dict.fromkeys(view.scaling for view in data.schema.views)),
        "batch_size": model.samplers["train"].batch_size,
        "columns": len(data.schema.columns),
        **{f"{part}_rows": len(rows) for part, rows in data.split._asdict().items()},
    }
    return [Param(name, str(value)[:MAX_PARAM_VAL_LENGTH]) for name, value in values.items()]
