"""Methods by data sets by seeds or folds, each cell an MLflow run, with rank tests at the end."""
