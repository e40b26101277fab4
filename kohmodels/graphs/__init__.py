"""How numerical code and data enter PyTensor graphs. Knows nothing of statistics."""
