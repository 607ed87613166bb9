"""Metrics of detections and tracks against labels."""
