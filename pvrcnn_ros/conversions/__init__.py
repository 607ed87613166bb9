"""Conversions between ROS messages and arrays. No torch, no Numba."""
