"""The MLflow pyfunc of an encoder. Each logged model has a copy of this file as its entry point.

It runs the model's own copy of the code under a private name. So it neither uses nor hides any
other release in the process, and this file imports nothing from the package.
"""

import builtins
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from mlflow.pyfunc import PythonModel, PythonModelContext


class BundleFinder:
    """Imports a `folder` of code as one package, in which the modules import each other."""

    def __init__(self, folder: Path) -> None:
        self.prefix = f"{folder.name}."
        self.bundled = {path.name.partition(".")[0] for path in folder.iterdir()}

    @classmethod
    def install(cls, folder: Path) -> None:
        """Make the `folder` importable by its name, unless a model with the same code did so."""
        if folder.name not in sys.modules:
            sys.meta_path.insert(0, cls(folder))
            package = module_from_spec(ModuleSpec(folder.name, None, is_package=True))
            package.__path__ = [str(folder.resolve())]
            sys.modules[folder.name] = package

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(self.prefix) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = BundleLoader(name, spec.loader.path, self)
        return spec

    def redirected_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """What an `import` statement calls in a bundled module."""
        top = name.partition(".")[0]
        if level or top not in self.bundled:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(self.prefix + name, fromlist=fromlist)
        return module if fromlist else sys.modules[self.prefix + top]


class BundleLoader(SourceFileLoader):
    """Runs a bundled module with the `finder`'s imports."""

    def __init__(self, name: str, path: str, finder: BundleFinder) -> None:
        super().__init__(name, path)
        self.builtins = vars(builtins) | {"__import__": finder.redirected_import}

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        super().exec_module(module)

    def set_data(self, *_: Any, **__: Any) -> None:
        """Cache no bytecode: MLflow loads a local model in its place in the store."""


class EncoderModel(PythonModel):
    """Serves an `Encoder`: its `encode`, unless the parameter `method` names another answer."""

    def load_context(self, context: PythonModelContext) -> None:
        """Import the bundled code, and load the encoder in `context`."""
        BundleFinder.install(code := Path(context.artifacts["code"]))
        for module in (context.model_config or {}).get("imports", []):
            import_module(f"{code.name}.{module}")
        package = import_module(f"{code.name}.lightning_rbm")
        self.encoder = package.Encoder.load(Path(context.artifacts["encoder"]))
        self._answer = import_module(".tracking.serving", package.__name__).answer
        self._input_error = package.InputError

    def predict(
        self,
        context: PythonModelContext,
        model_input: pd.DataFrame,
        params: dict[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Answer for some rows, with `serving.PARAMS`. A server gives bad input HTTP 400."""
        try:
            return self._answer(self.encoder, model_input, params or {})
        except self._input_error as error:
            raise MlflowException(str(error), error_code=BAD_REQUEST) from error


set_model(EncoderModel())
