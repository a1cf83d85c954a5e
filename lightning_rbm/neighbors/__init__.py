"""Which rows are alike: distance, nearest-neighbour search and LSH partitions."""
