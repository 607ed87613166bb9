"""PV-RCNN for ROS 2: messages in, messages out."""
