"""The lifecycle node: the only code that imports rclpy."""
