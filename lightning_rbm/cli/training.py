"""`lightning fit`, `validate`, `test` and `predict`: LightningCLI, with each fit tracked."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from jsonargparse import ArgumentError, Namespace
from lightning import Trainer
from lightning.fabric.utilities.enums import LightningEnum
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment

from lightning_rbm import models  # noqa: F401  (so that --model knows them by name)
from lightning_rbm.cli import summary
from lightning_rbm.cli.arguments import Arguments, merge_arguments, needs_label, options_to_store
from lightning_rbm.cli.callbacks import FitProgress, LastCheckpoint, StopTogether
from lightning_rbm.cli.messages import command_line, shorten_parser_error
from lightning_rbm.cli.rows import use_id
from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import InputError, TrainingError, require
from lightning_rbm.io.table import Table
from lightning_rbm.io.writers import check_output, write_frames
from lightning_rbm.models import DensityRBM
from lightning_rbm.schema import source
from lightning_rbm.storage import checkpoint_files
from lightning_rbm.storage.migrations import COMMAND_KEY
from lightning_rbm.tracking.failures import reason
from lightning_rbm.tracking.registry import Registry, custom_modules, publish
from lightning_rbm.tracking.run import FaultTolerantLogger, Run, RunOptions
from lightning_rbm.tracking.run_state import ending_on_failure, is_active
from lightning_rbm.tracking.store import STORE_ERRORS, Store, failing_fast
from lightning_rbm.training.module import RBMModule
from lightning_rbm.training.trainer import quiet_libraries, usual_stops

# Small models train faster on a CPU than on a GPU, so one is used only when asked for.
_TRAINER_DEFAULTS = {
    "accelerator": "cpu",
    "devices": 1,
    "max_epochs": -1,
    "enable_model_summary": False,
}

# Lightning's Timer has an enum as a default. Without this, config.yaml could not be written.
yaml.SafeDumper.add_multi_representer(LightningEnum, lambda out, v: out.represent_str(v.value))


def run(command: str, args: Sequence[str]) -> None:
    """Run a training command, and turn the parser's and the Trainer's refusals into InputError."""
    try:
        with quiet_libraries(), usual_stops(), failing_fast():
            warnings.filterwarnings("ignore", "LightningCLI's args parameter|The fit ended with")
            if command != "fit":  # Only a resume has any use for the fit's callbacks.
                warnings.filterwarnings("ignore", "Be aware that when using `ckpt_path`")
            TrainingCLI(merge_arguments(command, args))
    except (ArgumentError, MisconfigurationException) as error:
        raise InputError(shorten_parser_error(str(error))) from None
    except RuntimeError as error:
        if not str(error).startswith(("Early stopping conditioned", "You set `--ntasks")):
            raise
        raise InputError(str(error)) from None


class TrainingCLI(LightningCLI):
    """LightningCLI with an MLflow run for each fit. Creating it runs the command."""

    model: RBMModule
    datamodule: RBMDataModule

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._last = LastCheckpoint()
        parser = {"exit_on_error": False}
        super().__init__(
            RBMModule,
            RBMDataModule,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={
                "prog": "lightning",
                **parser,
                **dict.fromkeys(self.subcommands(), parser),
            },
            subclass_mode_model=True,
            args=arguments.ordered,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Only the command that runs, since each one's parser is slow to build."""
        command = self._arguments.ordered[0]
        return {command: super().subcommands()[command]}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        self._command_parser = parser
        parser.add_class_arguments(Registry, "registry")
        parser.add_class_arguments(RunOptions, "run")
        if self._arguments.ordered[0] == "predict":
            parser.add_argument(
                "-o",
                "--output",
                type=str | None,
                help="A .csv, .tsv, .xlsx or .parquet file. By default the result is printed.",
            )

    def before_instantiate_classes(self) -> None:
        # Set after parsing, since Lightning would let the checkpoint silently override the flags.
        self._options.ckpt_path = self._arguments.checkpoint_path
        files, checkpoint = self._arguments.training_files, self._arguments.checkpoint
        if files and checkpoint and self.subcommand != "fit":
            data = self._options.data
            for name, value in files.defaults_for(vars(data)).items():
                if name != "label" or needs_label(str(self.subcommand), checkpoint):
                    data[name] = value

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:
            # jsonargparse wraps whatever a constructor raises.
            cause = error.__cause__ if isinstance(error.__cause__, InputError) else error
            raise InputError(shorten_parser_error(str(cause))) from None

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self.config_init[self.subcommand].trainer
        callbacks = _as_list(options.callbacks)
        fitting = self.subcommand == "fit"
        own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if fitting:
            if options.enable_progress_bar is not False and not own_bar:
                callbacks.append(FitProgress())
            if options.enable_checkpointing is not False:
                callbacks.append(self._last)
            callbacks.append(StopTogether())
        else:
            kwargs |= {"enable_progress_bar": own_bar, "enable_checkpointing": False, "devices": 1}
        plugins = _as_list(options.plugins)
        is_alone = not fitting or (options.devices in (1, "1") and options.num_nodes == 1)
        if is_alone and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
            # Under SLURM, Lightning would take this process for one of the job's tasks.
            kwargs["plugins"] = [*plugins, LightningEnvironment()]
        loggers = [logger for logger in _as_list(options.logger) if not isinstance(logger, bool)]
        return super().instantiate_trainer(
            callbacks=callbacks, logger=loggers, enable_autolog_hparams=False, **kwargs
        )

    def fit(self, **kwargs: Any) -> None:
        """Check the data, then train in an MLflow run. `kwargs` go to `Trainer.fit`."""
        checkpoint_files.open_file_system(self._root)  # For its error, which should come first.
        self.model.trainer = self.trainer  # Its callbacks decide whether rows are held out.
        if checkpoint := self._arguments.checkpoint:
            self.model.prepare_to_resume(self.datamodule, checkpoint)
        self.model.prepare_to_fit(self.datamodule)
        if not self.trainer.is_global_zero:
            self.trainer.fit(**kwargs)
            return
        summary.show_data(self.model.data)
        if self.trainer.fast_dev_run:  # type: ignore[attr-defined]
            self.trainer.fit(**kwargs)
            print("The trial run works. It opens no MLflow run, and registers nothing.")
            return
        run, uri = self._fit_in_a_run(kwargs)
        assert self.model.result is not None
        summary.show_scores(self.model.scores)
        summary.show_findings(self.model.encoder, self.model.result.count_scores)
        saved = self._last.path if self._last.exists() else None
        data, predicts = vars(self._options.data), not isinstance(self.model, DensityRBM)
        summary.show_result(run, uri, saved, data, self._import_flags(), predicts)

    def validate(self, **kwargs: Any) -> None:
        """Print the validation scores. `kwargs` go to `Trainer.validate`."""
        kwargs["verbose"] = False
        summary.show_scores(self.trainer.validate(**kwargs)[0])

    def test(self, **kwargs: Any) -> None:
        """Print the test scores. `kwargs` go to `Trainer.test`."""
        kwargs["verbose"] = False
        summary.show_scores(self.trainer.test(**kwargs)[0])

    def predict(self, **kwargs: Any) -> None:
        """Write predictions and embeddings to --output. `kwargs` go to `Trainer.predict`."""
        output = self._options.output
        checkpoint, files = self._arguments.checkpoint, self._arguments.training_files
        assert checkpoint is not None
        inputs = [*self.datamodule.reader.files.values(), *(files.paths if files else [])]
        check_output(output, kwargs["ckpt_path"], *inputs)
        if self.datamodule.reader.known_cells() > source.LARGE_CELLS:
            # As in `encode`. The Trainer would copy the table to disk, and hold every result.
            self.model.on_load_checkpoint(checkpoint)
            require(
                self.model.result is not None,
                "For a table this large, use a fit's last checkpoint.",
            )
            chunks = self.model.encoder.schema.reading(self.datamodule.reader).chunks()
            frames = (self._encoder_for(c.table, checkpoint).encode(c.table) for c in chunks)
            write_frames(frames, output)
            return
        kwargs["return_predictions"] = True
        report = pd.concat(self.trainer.predict(**kwargs), ignore_index=True)
        table = self.model.data.source.table
        write_frames([self._encoder_for(table, checkpoint).with_ids(report, table)], output)

    def _encoder_for(self, table: Table, checkpoint: dict[str, Any]) -> Encoder:
        """The encoder, with this command's --data.id. Only the fit's own id may be absent."""
        encoder, given = self.model.encoder, self.datamodule.columns.id
        fit_id = checkpoint.get(COMMAND_KEY, {}).get("options", {}).get("data", {}).get("id")
        use_id(encoder, table, None if given == fit_id else given)
        return encoder

    def _fit_in_a_run(self, arguments: dict[str, Any]) -> tuple[Run, str]:
        """Train, and return the run and the URI of its model."""
        options, registry = self.config_init.fit.run, self.config_init.fit.registry
        config = self._command_parser.dump(self._options, skip_unset=False)
        recipe = self._arguments.recipe or type(self.model).__name__
        store, earlier = Store(), (self._arguments.checkpoint or {}).get(COMMAND_KEY)
        reopened = earlier and Run.reopen(store, earlier["run_id"])
        run = reopened or Run.start(store, options, recipe, self.datamodule.source)
        self._keep_checkpoints({"run_id": run.id, "recipe": recipe, **options_to_store(config)})
        with _saying_how_to_resume(self._last), ending_on_failure(store, run.id):
            if not reopened:
                run.log_inputs(recipe, self.model, config)
            self.trainer.loggers = [FaultTolerantLogger(store, run.id), *self.trainer.loggers]
            self.trainer.fit(**arguments)
            return run, self._publish(run, options, registry)

    def _publish(self, run: Run, options: RunOptions, registry: Registry) -> str:
        """Log and register the model, and return its URI. If the store fails, save it on disk."""
        model = self.model
        if model.untrained:
            raise TrainingError(model.untrained)
        if model.result is None:  # A resume with no step left to take skips Lightning's hooks.
            model.on_train_end()
        try:
            run.log_results(model, options)
            return publish(model.encoder, run.store, run.id, registry, not is_active(run.id))
        except STORE_ERRORS as error:
            root = self._root if checkpoint_files.is_local(self._root) else "."
            folder = Path(checkpoint_files.run_folder(root, run.id), "encoder")
            model.encoder.save(folder)
            later = ["register", str(folder), f"--run.id={run.id}", "--run.finish"]
            later += [f"--registry.{key}={value}" for key, value in vars(registry).items() if value]
            later += self._import_flags()
            raise TrainingError(
                f"The model is trained, but the store failed: {reason(error)[:200]}\n"
                f"The encoder is saved on disk. To register it later: {command_line(*later)}"
            ) from None

    def _import_flags(self) -> list[str]:
        return [f"--import={module}" for module in custom_modules(self.model.encoder)]

    def _keep_checkpoints(self, record: dict[str, Any]) -> None:
        """Send every checkpoint to the run's own folder."""
        folder = checkpoint_files.run_folder(self._root, record["run_id"])
        self._last.path, self._last.record = f"{folder}/last.ckpt", record
        for callback in self.trainer.checkpoint_callbacks:
            if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
                # As text: a Path in its state would keep every checkpoint from loading.
                is_local = checkpoint_files.is_local(folder)
                callback.dirpath = str(Path(folder).absolute()) if is_local else folder

    @property
    def _options(self) -> Namespace:
        return self.config[self.subcommand]

    @property
    def _root(self) -> str:
        return str(self._options.trainer.default_root_dir or ".")


@contextmanager
def _saying_how_to_resume(checkpoint: LastCheckpoint) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if checkpoint.exists() and not isinstance(error, TrainingError | InputError):
            resume = command_line("fit", "--ckpt_path", checkpoint.path)
            print(f"The fit has stopped. To resume it: {resume}", file=sys.stderr)
        raise


def _as_list(option: Any) -> list[Any]:
    return [] if option is None else list(option) if isinstance(option, list) else [option]
