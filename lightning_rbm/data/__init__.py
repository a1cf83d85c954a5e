"""From a file or frame to batches: readers, views, splits, LSH blocks and the DataModule."""
