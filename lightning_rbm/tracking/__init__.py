"""MLflow: the store, the run of a fit, the registry, and loading from it."""

import os

# MLflow reads these when it is first imported, so they are set here. The user's own values win.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
# The address that MLflow prints would show a password in the tracking URI.
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
