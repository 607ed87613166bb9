"""Trained networks: our own format, published checkpoints and the bundled model."""
