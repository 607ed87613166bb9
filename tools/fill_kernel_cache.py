"""Compiles the CPU kernels of the node into Numba's disk cache."""

from pvrcnn_core import Detector
from pvrcnn_core.settings import StreamSettings
from pvrcnn_core.stream.cloud_stream import CloudStream
from pvrcnn_ros.tf_buffer import TransformBuffer

if __name__ == "__main__":
    detector = Detector(device="cpu")
    detector.warm_up()
    CloudStream(detector, StreamSettings(tracking=True), TransformBuffer()).warm_up()
