"""Converts any sensor's cloud into the network's input."""
