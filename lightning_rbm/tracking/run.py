"""The MLflow run of one fit."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow.entities import Dataset, DatasetInput, Param
from mlflow.exceptions import MlflowException
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from lightning_rbm import __version__
from lightning_rbm.data.source import Source
from lightning_rbm.models.checkpoints import settings
from lightning_rbm.models.lifecycle import EncoderModule
from lightning_rbm.models.mcae import MCAE
from lightning_rbm.tracking.artifacts import write_artifacts
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.store import Store, despite_a_race


@dataclass
class RunOptions:
    """The MLflow run.

    Args:
        name: The run's name. By default it tells the recipe and the data.
        experiment: The experiment to file it under. By default MLFLOW_EXPERIMENT_NAME, or
            lightning_rbm.
        pictures: Whether to draw the run's pictures, which takes a few seconds.
    """

    name: str | None = None
    experiment: str | None = None
    pictures: bool = True


class Run:
    def __init__(self, store: Store, run_id: str) -> None:
        self.store = store
        self.id = run_id
        self.name = store.client.get_run(run_id).info.run_name

    @classmethod
    def start(cls, store: Store, options: RunOptions, recipe: str, source: Source) -> "Run":
        run = store.client.create_run(
            store.experiment_id(options.experiment),
            run_name=options.name or f"{recipe} on {_short_name(source)}",
            tags={"data_fingerprint": source.fingerprint, "lightning_rbm_version": __version__},
        )
        return cls(store, run.info.run_id)

    @classmethod
    def reopen(cls, store: Store, run_id: str) -> "Run | None":
        """None if this store has no such run, or it is deleted."""
        try:
            if store.client.get_run(run_id).info.lifecycle_stage != "active":
                return None
        except MlflowException:
            return None
        store.client.update_run(run_id, status="RUNNING")
        return cls(store, run_id)

    def describe(self, recipe: str, model: EncoderModule, config: str) -> None:
        """`config` is the resolved YAML, which holds whatever a parameter is too short for."""
        client, source = self.store.client, model.data.source
        client.log_text(self.id, without_passwords(config), "config.yaml")
        client.log_batch(self.id, params=_parameters(recipe, model))
        dataset = Dataset(
            name=_short_name(source),
            digest=source.fingerprint,
            source_type="local",
            source=json.dumps({"uri": source.name}),
            profile=json.dumps({"num_rows": source.n_rows}),
        )
        despite_a_race(lambda: client.log_inputs(self.id, [DatasetInput(dataset)]))

    def report(self, model: EncoderModule, options: RunOptions) -> None:
        """What is known only once the fit is over."""
        client = self.store.client
        logged = client.get_run(self.id).data.metrics
        for name, value in model.scores.items():  # In case the logger gave up.
            if logged.get(name) != value:
                client.log_metric(self.id, name, value)
        if model.collapse:
            client.set_tag(self.id, "collapse", model.collapse)
        if isinstance(model, MCAE):
            for count, quality in model.count_curve.items():
                client.log_metric(self.id, "quality_by_cluster_count", quality, step=count)
        with TemporaryDirectory() as scratch:
            write_artifacts(model, Path(scratch), options.pictures)
            client.log_artifacts(self.id, scratch)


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
        "label": data.label,
        "views": data.columns.views or None,
        "scaling": ", ".join(dict.fromkeys(view.scaling for view in data.schema.views)),
        "batch_size": data.training_batch_size,
        "columns": len(data.schema.columns),
        **{f"{part}_rows": len(rows) for part, rows in data.split._asdict().items()},
    }
    return [Param(name, str(value)[:MAX_PARAM_VAL_LENGTH]) for name, value in values.items()]
