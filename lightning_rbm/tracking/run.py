"""The MLflow run of one fit: its parameters, metrics and plots."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from lightning.pytorch.loggers import MLFlowLogger
from mlflow.entities import Dataset, DatasetInput
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from lightning_rbm import __version__
from lightning_rbm.schema.source import Source
from lightning_rbm.storage.recipes import stamped
from lightning_rbm.tracking.artifacts import write_artifacts
from lightning_rbm.tracking.failures import is_full_disk
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.model_page import clustering_tags
from lightning_rbm.tracking.run_state import callers_run, create_run, reopen_run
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
    """The MLflow run of a fit. Get one from `start` or `reopen`."""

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
            store.log(callers, tags=tags)
            return cls(store, callers)
        if options.name:
            return cls(store, client.create_run(experiment, None, tags, options.name).info.run_id)
        return cls(store, create_run(store, experiment, f"{recipe} on {_short_name(source)}", tags))

    @classmethod
    def reopen(cls, store: Store, run_id: str) -> "Run | None":
        """Mark `run_id` as running again. Returns None if it is not in `store`, or is deleted."""
        if not store.has_run(run_id):
            return None
        reopen_run(store, run_id)
        return cls(store, run_id)

    def log_inputs(self, recipe: str, model: EncoderModule, config: str) -> None:
        """Log what is known before training. `config` is the whole configuration as YAML."""
        client, source = self.store.client, model.data.source
        client.log_text(self.id, stamped(without_passwords(config)), "config.yaml")
        taken = client.get_run(self.id).data.params  # The caller's own cannot be changed.
        params = {k: v for k, v in _parameters(recipe, model).items() if k not in taken}
        self.store.log(self.id, params=params)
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
        client, encoder = self.store.client, model.encoder
        logged = client.get_run(self.id).data.metrics  # The logger may have given up.
        metrics = {name: value for name, value in model.scores.items() if logged.get(name) != value}
        tags: dict[str, object] = {**clustering_tags(encoder.card)}
        if model.collapse:
            tags["collapse"] = model.collapse
        if model.result and model.result.lacks_structure:
            tags["cluster_structure"] = "none"
        if encoder.readout is not None and encoder.positive_class is not None:
            tags["positive_class"] = encoder.positive_class
            if encoder.threshold is not None:
                metrics["threshold"] = encoder.threshold
        if encoder.stability is not None:
            metrics["least_stability"] = encoder.stability.min()
        self.store.log(self.id, metrics, tags=tags)
        with TemporaryDirectory() as scratch:
            write_artifacts(model, Path(scratch), options.pictures, options.members)
            client.log_artifacts(self.id, scratch)


class FaultTolerantLogger(MLFlowLogger):
    """An MLflow logger that warns and stops if the store fails, so that training goes on."""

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


def _parameters(recipe: str, model: EncoderModule) -> dict[str, object]:
    data = model.data
    return {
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
