"""The registered model as MLflow runs it. This file is logged with it, as its entry point."""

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
    def load_context(self, context: PythonModelContext) -> None:
        self.encoder = Encoder.load(Path(context.artifacts["encoder"]))

    def predict(
        self,
        context: PythonModelContext,
        model_input: pd.DataFrame,
        params: dict[str, Any] | None = None,
    ) -> pd.DataFrame:
        try:
            require(
                getattr(model_input, "size", 0) <= MAX_REQUEST_CELLS,
                f"A request may have {MAX_REQUEST_CELLS:,} cells. Send the rows in pieces.",
            )
            return self.encoder.encode(model_input)
        except InputError as error:
            raise MlflowException(str(error), error_code=BAD_REQUEST) from error


set_model(EncoderModel())
