"""Users' point files and labeled directories, through the commands."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import assert_same_centers, crop_scan, make_street_records, parse_json_lines, write_bag

from pvrcnn_core.datasets.labeled import open_dataset


@pytest.mark.parametrize("position", [(70.0, -20.0, 0.0), (450_000.0, 5_400_000.0, 320.0)])
def test_file_in_map_coordinates_needs_the_sensor_position(pvrcnn, street, detector, position):
    points = crop_scan(street)[0]
    np.save("utm.npy", points.astype(float) + np.array([*position, 0]))
    assert "--sensor-position" in pvrcnn("detect", "utm.npy", status=2).err
    (row,) = parse_json_lines(pvrcnn("detect", "utm.npy", "--sensor-position", *position, "--json").out)
    assert_same_centers(np.array(row["boxes"])[:, :3] - position, detector(points).boxes, 0.05, 0.9)


@pytest.mark.parametrize("layout", ["custom", "labelcloud", "cvat"])
def test_each_source_converts_to_each_layout(pvrcnn, street, detector, layout):
    points, labels = crop_scan(street)
    write_bag(Path("run"), make_street_records(street, 2))
    np.save("scan.npy", points)
    pvrcnn("convert", "run", "from_bag", "--format", layout)
    pvrcnn("convert", "from_bag", "from_directory", "--format", layout)
    pvrcnn("convert", "from_bag", "from_directory", "--format", layout, "--overwrite")
    assert "1 of them model-labelled" in pvrcnn("convert", "scan.npy", "from_file", "--format", layout).err
    for name, expected in {"from_bag": labels, "from_directory": labels, "from_file": detector(points)}.items():
        assert_same_centers(open_dataset(Path(name), "all")[0].labels.boxes, expected.boxes)
    output = pvrcnn("eval", "run", "--truth", "from_directory", "--detections", "/ground_truth", "--json")
    assert json.loads(output.out).items() >= {"frames": 2, "mean_ap_distance": 100}.items()


def test_labels_that_do_not_fit_are_refused_unless_the_check_is_off(pvrcnn, shared):
    directory = shared / "inputs/yaw_in_degrees_folder"
    assert "degrees" in pvrcnn("eval", directory, status=2).err
    assert json.loads(pvrcnn("eval", directory, "--no-label-check", "--json").out)["frames"] == 1


def test_omitted_kitti_table_is_explained(pvrcnn, shared):
    output = pvrcnn("eval", shared / "inputs/kitti_zero_2d_boxes", "--json")
    summary = json.loads(output.out)
    assert summary["mean_ap_distance"] > 50
    assert "3d_r40" not in summary
    assert summary["warnings"][0] in output.err


def test_checkpoint_converted_with_its_config_reads_its_own_point_fields(pvrcnn, shared):
    directory = shared / "reference/configs/waymo"
    make_state = runpy.run_path(str(shared / "reference/make_checkpoint.py"))["state_dict"]
    torch.save({"model_state": make_state("spconv2", folder=directory)}, "model.pth")
    golden = np.load(directory / "frame_a.npz")
    assert golden["points"].shape[1] == 5
    np.save("scan.npy", golden["points"])
    pvrcnn("convert", "model.pth", "model.safetensors", "--config", directory / "model.yaml")
    (row,) = parse_json_lines(
        pvrcnn("detect", "scan.npy", "--weights", "model.safetensors", "--upstream", "--json").out
    )
    assert_same_centers(row["boxes"], golden["boxes"], 0.02, 0.9)
