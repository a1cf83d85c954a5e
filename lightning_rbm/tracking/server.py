"""MLflow's server for an SQLite store, with the store's files sent over HTTP.

The store records the files' paths, which a remote client would look for on its own disk.
"""

import os
import re

from fastapi import FastAPI
from flask import Response, request
from mlflow.server import app
from mlflow.server.fastapi_app import create_fastapi_app

from lightning_rbm.tracking.location import database_file, tracking_uri
from lightning_rbm.tracking.relocation import artifact_folders


def create_app() -> FastAPI:
    """The app that `lightning ui` starts. It is registered as an `mlflow.app` entry point."""
    database = database_file(tracking_uri(os.environ["MLFLOW_BACKEND_STORE_URI"]))
    assert database is not None
    folders = b"|".join(re.escape(path.as_uri().encode()) for path in artifact_folders(database))
    location = re.compile(rb'("artifact_(?:uri|location)": ?")(?:' + folders + rb')(?:/|(?="))')

    @app.after_request
    def proxy_locations(response: Response) -> Response:
        if request.path.startswith("/api/2.0/mlflow/") and response.is_json:
            response.set_data(location.sub(rb"\1mlflow-artifacts:/", response.get_data()))
        return response

    return create_fastapi_app(app)
