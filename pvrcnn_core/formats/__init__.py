"""One module per file format: point clouds, labels and array archives."""
