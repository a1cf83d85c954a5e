"""The MLflow pyfunc of an encoder. Each logged model has a copy of this file as its entry point.

Logged copies may run against any later version of the package, so the paths that this file imports
must never change.
"""

from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from mlflow.pyfunc import PythonModel, PythonModelContext

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import InputError, require

MAX_REQUEST_CELLS = 200_000_000


class EncoderModel(PythonModel):
    """Serves `Encoder.encode`."""

    def load_context(self, context: PythonModelContext) -> None:
        """Import the bundled modules of any custom classes, and load the encoder in `context`."""
        for module in (context.model_config or {}).get("imports", []):
            import_module(module)
        self.encoder = Encoder.load(Path(context.artifacts["encoder"]))

    def predict(
        self,
        context: PythonModelContext,
        model_input: pd.DataFrame,
        params: dict[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Return predictions and codes. A server answers bad input with HTTP 400.

        Args:
            context: Not used.
            model_input: Rows, in any form that `Encoder.encode` takes.
            params: Not used.
        """
        try:
            require(
                getattr(model_input, "size", 0) <= MAX_REQUEST_CELLS,
                f"A request may have {MAX_REQUEST_CELLS:,} cells. Send the rows in chunks.",
            )
            return self.encoder.encode(model_input)
        except InputError as error:
            raise MlflowException(str(error), error_code=BAD_REQUEST) from error


set_model(EncoderModel())
