"""Predict with onnxruntime alone.

First run: lightning export models:/tumours@champion --output tumours.onnx
"""

import json

import onnxruntime
from sklearn.datasets import load_breast_cancer

session = onnxruntime.InferenceSession("tumours.onnx")
columns = json.loads(session.get_modelmeta().custom_metadata_map["numbers"])

rows = load_breast_cancer(as_frame=True).data.iloc[18:21]
codes, probabilities, prediction = session.run(None, {"numbers": rows[columns].to_numpy("float64")})
print("onnx:", prediction.tolist(), probabilities.round(3).tolist())
