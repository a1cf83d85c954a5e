"""What is in a batch: splits, stored rows, samplers and the DataModule."""
