"""Load the two models that `make run` registers, as an application would, and use them."""

import mlflow
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.metrics import normalized_mutual_info_score

import lightning_rbm

digits = load_digits(as_frame=True)
clusters = lightning_rbm.load("models:/digits/latest").predict(digits.data)
nmi = normalized_mutual_info_score(digits.target, clusters)
print(f"digits: {len(set(clusters))} clusters, NMI {nmi:.3f} against the true digits")

# MLflow's own loader gives the same answers, as one frame.
tumours = load_breast_cancer(as_frame=True)
model = mlflow.pyfunc.load_model("models:/tumours@champion")
held_out = mlflow.get_run(model.metadata.run_id).data.metrics["accuracy"]
print(f"tumours: accuracy {held_out:.3f} on held-out rows")
print(model.predict(tumours.data.iloc[17:22]).iloc[:, :5].round(3))
