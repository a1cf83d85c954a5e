"""The estimators, alone and in a pipeline with a grid search."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from lightning_rbm import MCAEClusterer, PCRBMClassifier, RBMTransformer

wines, labels = load_wine(return_X_y=True, as_frame=True)

clusterer = MCAEClusterer(n_clusters=3, random_state=0).fit(wines)
print(clusterer.profiles_.groupby("cluster").head(2))

# Keep three labels for each class. The RBMs also learn from the unlabelled rows.
few = np.where(labels.groupby(labels).cumcount() < 3, labels, -1)
classifier = PCRBMClassifier(unlabelled=-1, random_state=0).fit(wines, few)
print(f"accuracy from 9 labels: {classifier.score(wines, labels):.3f}")

pipeline = make_pipeline(RBMTransformer(random_state=0), LogisticRegression())
search = GridSearchCV(pipeline, {"rbmtransformer__n_components": [8, 64]}, cv=3).fit(wines, labels)
print(f"best of the grid: {search.best_params_}, accuracy {search.best_score_:.3f}")
