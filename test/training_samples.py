"""Small training sets."""

import numpy as np

from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.simulation import shapes
from pvrcnn_core.simulation.lidar import Lidar
from pvrcnn_core.training.dataset import SceneSet, TrainingDataset, preprocess_sample


def make_car_scan():
    rng = np.random.default_rng(0)
    car = shapes.make_car(rng)
    points, _ = Lidar(32, -30, 5, 1.73, 512, max_range=9).scan(shapes.transform_solids(car, 4, 3, 0.4), rng)
    boxes = np.float32([[4, 3, car.size[2] / 2 - 1.73, *car.size, 0.4]])
    return points, LabeledBoxes(boxes, np.array(["Car"]), np.ones(1))


def make_dataset(points, labels):
    return TrainingDataset([SceneSet("scenes", [preprocess_sample(points, labels)])])
