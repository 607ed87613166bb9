"""Bag storage: reads and writes recordings with no ROS installation and no torch."""
