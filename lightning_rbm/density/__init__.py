"""What a model knows of its table's joint distribution, and how that answers questions."""
