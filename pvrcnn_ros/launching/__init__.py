"""The logic of the launch files. `ros2 launch` imports it in the system's Python, which has no torch or Numba."""
