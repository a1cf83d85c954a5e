"""Short help for the LightningCLI commands, whose full help takes seconds and runs to pages."""

_FIT = """\
usage: lightning fit --config RECIPE --data.path FILE [options]

Train a model on a table, track the run in MLflow, and register the encoder.

  --config RECIPE        cluster, classify, another of `lightning recipes`, or a YAML file.
                         Of several the last wins, and flags win over all.
  --data.path FILE       The table, or sklearn:NAME.
  --data.label COLUMN    What a classifier learns. A clustering is only scored against it.
  --data.views MAPPING   Columns by view: '{size: 1..10, rest: ["* error", age]}'
  --data.ignore COLUMNS  Columns to leave out.
  --model.n_clusters N   By default, chosen from the data.
  --registry.name NAME   Register the encoder as a new version under this name.
  --registry.alias NAME  Point this alias at the new version.
  --seed_everything N    Default: 0.
  --ckpt_path FILE       Resume a fit; `last` is the newest in ./checkpoints.

  --print_config         Print every option's value, and stop.
  --model.help MODEL     A model's options: MCAE, McrRBM, McrGRBM, ExpPCRBM or PCRBM.
  --help_all             The other options for the data, the run and the Trainer.
"""

_SCORE = """\
usage: lightning {command} --ckpt_path FILE [options]

{summary}

  --ckpt_path FILE     The checkpoint that a fit printed; `last` is the newest in ./checkpoints.
  --data.path FILE     Another table. By default, the one that the fit read.
{extra}  --help_all           The other options for the data and the Trainer.
"""
_OUTPUT = (
    "  --output FILE        A .csv, .tsv, .xlsx or .parquet file. By default, standard output.\n"
)


def short_help(command: str, summary: str) -> str:
    if command == "fit":
        return _FIT
    return _SCORE.format(command=command, summary=summary, extra=_OUTPUT * (command == "predict"))
