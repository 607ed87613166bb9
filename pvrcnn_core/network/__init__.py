"""PV-RCNN, defined once for training and inference on every device."""
