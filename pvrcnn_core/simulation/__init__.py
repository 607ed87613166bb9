"""Labelled street scenes for any LiDAR, by ray casting."""
