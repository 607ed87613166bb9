"""Converts the network's output into detections: thresholds and covariances."""
