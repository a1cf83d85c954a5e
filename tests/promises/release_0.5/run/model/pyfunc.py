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
from lightning_rbm.errors import InputError
from lightning_rbm.tracking.serving import answer


class EncoderModel(PythonModel):
    """Serves an `Encoder`: its `encode`, unless the parameter `method` names another answer."""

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
        """Answer for some rows. A server answers bad input with HTTP 400.

        Args:
            context: Not used.
            model_input: Rows, in any form that `Encoder.encode` takes.
            params: Those in `lightning_rbm.tracking.serving.PARAMS`.
        """
        try:
            return answer(self.encoder, model_input, params or {})
        except InputError as error:
            raise MlflowException(str(error), error_code=BAD_REQUEST) from error


set_model(EncoderModel())
