"""Run methods on data sets over seeds and folds, log each run to MLflow, and rank the methods."""
