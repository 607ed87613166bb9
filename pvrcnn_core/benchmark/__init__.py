"""Latency and agreement measurements."""
