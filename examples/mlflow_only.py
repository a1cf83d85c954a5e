"""Use a registered model where only its listed requirements are installed."""

import mlflow
import numpy as np

# The folder is complete: copy it to any machine, and install its requirements.txt there.
folder = mlflow.artifacts.download_artifacts("models:/digits/latest", dst_path="digits_model")
model = mlflow.pyfunc.load_model(folder)

# An array has the training table's columns, in order. Here: an 8 x 8 picture of a 1.
one = np.zeros((8, 8))
one[:, 3:5] = 16
print("cluster:", model.predict(one.reshape(1, 64))["prediction"].item())
