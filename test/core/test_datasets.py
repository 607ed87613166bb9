import json
import math
import shutil
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from pvrcnn_core.datasets.kitti import Calibration
from pvrcnn_core.datasets.labeled import is_dataset, open_dataset
from pvrcnn_core.datasets.writing import LAYOUTS, convert_dataset, write_dataset, write_split
from pvrcnn_core.formats.label_text import make_labels, read_labels
from pvrcnn_core.geometry.boxes import transform_boxes, wrap_angle
from pvrcnn_core.geometry.point_cloud import PointCloud

KITTI_PROJECTION = "721.5 0 609.6 0 0 721.5 172.9 0 0 0 1 0"
X_FORWARD = "0 -1 0 0 0 0 -1 0 1 0 0 0"
BOX = [10, 2, -1, 4, 2, 1.5, 0.5]


def assert_same_boxes(actual, expected):
    assert len(actual) == len(expected) > 0
    np.testing.assert_allclose(actual[:, :6], np.array(expected)[:, :6], atol=1e-3, rtol=0)
    np.testing.assert_allclose(wrap_angle(actual[:, 6] - np.array(expected)[:, 6]), 0, atol=1e-3)


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_kitti(directory, street, boxes, projection=KITTI_PROJECTION, to_camera=X_FORWARD, image_box=None, suffix=""):
    """Write one frame. `boxes` and the points are given with x forward, whatever `to_camera` is."""
    matrix = np.reshape([float(word) for word in projection.split()], (3, 4))
    lines = []
    for x, y, z, length, width, height, yaw in boxes:
        u, v = (matrix[:2, :3] @ (-y, -z, x)) / x
        radius = matrix[0, 0] * length / x
        pixels = image_box or f"{u - radius} {v - radius} {u + radius} {v + radius}"
        lines.append(
            f"Car 0 0 0 {pixels} {height} {width} {length} {-y} {height / 2 - z} {x} {-yaw - math.pi / 2}{suffix}"
        )
    rotations = [np.reshape([float(word) for word in text.split()], (3, 4))[:, :3] for text in (to_camera, X_FORWARD)]
    to_lidar = np.eye(4)
    to_lidar[:3, :3] = rotations[0].T @ rotations[1]
    points = np.column_stack(
        [street.points[:, :3] @ to_lidar[:3, :3].T, street.points[:, 3], street.points[:, :2] ** 2]
    )
    contents = {
        "training/velodyne/0.bin": points.astype("<f4").tobytes(),
        "training/calib/0.txt": f"P2: {projection}\nTr_velo_to_cam: {to_camera}\nTr_imu_to_velo:\n",
        "training/label_2/0.txt": "\n".join(lines),
    }
    write_files(directory, contents)
    return transform_boxes(boxes, to_lidar)


@pytest.fixture
def boxes_ahead(street):
    boxes = street.labels.boxes
    return boxes[np.abs(boxes[:, 1]) < 0.7 * boxes[:, 0]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"suffix": " 436 2018_03_07 drive"},
        {"projection": "960 0 960 0 0 960 540 0 0 0 1 0"},
        {"to_camera": "1 0 0 0 0 0 -1 0 0 1 0 0"},
        {"to_camera": "0.6 -0.8 0 0 0 0 -1 0 0.8 0.6 0 0"},
    ],
    ids=["six_columns", "extra_words", "full_hd_camera", "y_forward", "turned_camera"],
)
def test_kitti_layout_of_another_rig_gives_its_boxes_and_the_camera_view(tmp_path, street, boxes_ahead, options):
    expected = write_kitti(tmp_path, street, boxes_ahead, **options)
    (sample,) = open_dataset(tmp_path, "val")
    assert_same_boxes(sample.labels.boxes, expected)
    assert (sample.labels.scores == 1).all()
    assert 0.1 < len(sample.read_cloud()) / len(street.points) < 0.3
    assert sample.warnings == ()
    results = sample.calibration.to_annotations(sample.labels)
    np.testing.assert_allclose(results.values[:, 7:13], sample.annotations.values[:, 7:13], atol=1e-3)
    np.testing.assert_allclose(wrap_angle(results.values[:, 13] - sample.annotations.values[:, 13]), 0, atol=1e-3)


def test_kitti_labels_all_round_keep_every_point(tmp_path, street):
    write_kitti(tmp_path, street, street.labels.boxes, image_box="0 0 50 50")
    (sample,) = open_dataset(tmp_path, "val")
    np.testing.assert_array_equal(sample.read_points(), street.points)
    assert sample.annotations is None
    assert "outside the camera's image" in sample.warnings[0]


def test_kitti_labels_in_a_sector_wider_than_the_image_keep_that_sector(tmp_path, street):
    bearings = np.radians(np.linspace(-70, 70, 12))
    write_kitti(tmp_path, street, np.array([[20 * math.cos(each), 20 * math.sin(each), *BOX[2:]] for each in bearings]))
    x, y, _ = open_dataset(tmp_path, "val", check_fit=False)[0].read_cloud().positions.T
    assert np.degrees(np.abs(np.arctan2(y, x)).max()) == pytest.approx(75, abs=0.5)


@pytest.mark.parametrize("image_box", ["0 0 0 0", "-1 -1 -1 -1", "0 0 50 50"])
def test_placeholder_image_boxes_leave_out_kitti_ap_with_the_reason(tmp_path, street, boxes_ahead, image_box):
    write_kitti(tmp_path, street, boxes_ahead, image_box=image_box)
    (sample,) = open_dataset(tmp_path, "val")
    assert_same_boxes(sample.labels.boxes, boxes_ahead)
    assert sample.annotations is None
    assert "image boxes are empty" in sample.warnings[0]


def test_image_size_comes_from_the_image_if_there_is_one(tmp_path, street, boxes_ahead):
    write_kitti(tmp_path, street, boxes_ahead)
    assert Calibration.read(tmp_path / "training/calib/0.txt").image_size == (1242, 375)
    (tmp_path / "training/image_2").mkdir()
    Image.new("L", (1400, 400)).save(tmp_path / "training/image_2/0.png")
    assert Calibration.read(tmp_path / "training/calib/0.txt").image_size == (1400, 400)


def test_lidar_whose_z_is_not_vertical_is_refused(tmp_path, street, boxes_ahead):
    write_kitti(tmp_path, street, boxes_ahead, to_camera="0 -1 0 0 1 0 0 0 0 0 1 0")
    with pytest.raises(ValueError, match="z is not vertical"):
        open_dataset(tmp_path, "val")


def test_person_in_the_tracking_layout_is_a_sitting_person(tmp_path):
    contents = {
        "velodyne/0000/000000.bin": np.ones(20, "<f4").tobytes(),
        "calib/0000.txt": f"P2: {KITTI_PROJECTION}\nR_rect 1 0 0 0 1 0 0 0 1\nTr_velo_cam {X_FORWARD}",
        "label_02/0000.txt": "0 7 Person 0 0 0 580 170 640 290 1.2 0.6 0.8 0 1.6 10 0\n"
        "0 -1 DontCare -1 -1 -10 0 0 9 9 -1000 -1000 -1000 -10 -1 -1 -1",
    }
    write_files(tmp_path, contents)
    (sample,) = open_dataset(tmp_path, "val")
    assert (sample.labels.classes.tolist(), sample.track_ids.tolist()) == (["Person_sitting"], [7])
    assert len(sample.read_cloud()) == 0


def test_kitti_files_saved_on_windows_give_the_same_labels(shared, tmp_path):
    expected = open_dataset(shared / "data/kitti", "val")[5]
    for directory, suffix in (("velodyne", "bin"), ("calib", "txt"), ("label_2", "txt")):
        name = f"{directory}/{expected.name}.{suffix}"
        content = (expected.path.parents[1] / name).read_bytes()
        if suffix == "txt":
            content = b"\xef\xbb\xbf\r\n" + content.upper().replace(b" ", b" \t").replace(b"\n", b" \r\n\r\n")
        write_files(tmp_path, {name: content})
    (sample,) = open_dataset(tmp_path, "val")
    assert_same_boxes(sample.labels.boxes, expected.labels.boxes)
    assert sample.labels.classes.tolist() == expected.labels.classes.tolist()


@pytest.mark.parametrize(
    ("line", "class_name", "score"),
    [
        ("10 2 -1 4 2 1.5 0.5 Car 0.25", "Car", 0.25),
        ("10, 2,-1,4,2,1.5,0.5,Car", "Car", 1),
        ("Car 10 2 -1 4 2 1.5 0.5", "Car", 1),
        ("10 2 -1 4 2 1.5 0.5 traffic cone", "traffic_cone", 1),
        ("10 2 -1 4 2 1.5 0.5 dontcare", "DontCare", 1),
        ("10 2 -1 4 2 1.5 0.5 3", "3", 1),
    ],
)
def test_label_line_gives_its_box_class_and_score(tmp_path, line, class_name, score):
    (tmp_path / "a.txt").write_text(line)
    labels = read_labels(tmp_path / "a.txt")
    assert (labels.boxes.tolist(), labels.classes.tolist(), labels.scores.tolist()) == ([BOX], [class_name], [score])


@pytest.mark.parametrize(
    "line",
    [
        "1 2 3 Car",
        "1,5 2 3 4 5 6 0 Car",
        "1,5 2,5 3,5 4,5 5,5 6,5 0,5 Car",
        "1 2 3 0 5 6 0 Car",
        "nan 2 3 4 5 6 0 Car",
        "1 2 3 4 5 6 0 0.1 0.2 Car",
    ],
)
def test_invalid_label_error_names_its_line(tmp_path, line):
    (tmp_path / "a.txt").write_text(f"1 2 3 4 5 6 0 Car\n{line}\n")
    with pytest.raises(ValueError, match=r"a\.txt:2"):
        read_labels(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda boxes: boxes * [1, 1, 1, 1, 1, 1, 180 / math.pi], "degrees"),
        (lambda boxes: boxes - np.outer(boxes[:, 5], np.eye(7)[2]) / 2, "bottom center"),
        (lambda boxes: boxes[:, [0, 1, 2, 4, 3, 5, 6]], "length and width are swapped"),
        (lambda boxes: boxes[:, [0, 1, 2, 5, 4, 3, 6]], "order h w l"),
        (lambda boxes: boxes * [*[100] * 6, 1], "centimeters or millimeters"),
        (lambda boxes: boxes / [*[0.3048] * 6, 1], "feet"),
        (lambda boxes: boxes * [1, 1, 1, 0.5, 0.5, 0.5, 1], "half extents"),
        (lambda boxes: boxes * [1, -1, 1, 1, 1, 1, -1], "mirrored"),
        (lambda boxes: boxes + 500 * np.eye(7)[0], "another frame"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_labels_in_another_convention_are_refused_with_its_name(tmp_path, street, convert, cause):
    labels = replace(street.labels, boxes=convert(street.labels.boxes))
    write_dataset(tmp_path, [("a", PointCloud.from_array(street.points), labels)])
    with pytest.raises(ValueError, match=cause):
        open_dataset(tmp_path, "val")
    assert len(open_dataset(tmp_path, "val", check_fit=False)) == 1


def test_points_in_millimeters_are_refused(tmp_path, street):
    write_dataset(tmp_path, [("a", PointCloud.from_array(street.points * 1000), street.labels)])
    with pytest.raises(ValueError, match="not in meters"):
        open_dataset(tmp_path, "val")


@pytest.mark.parametrize("name", ["kitti", "train/vlp16_yard", "validate/nuscenes", "validate/mid360_room"])
def test_real_labels_pass_the_fit_check(shared, name):
    assert sum(len(sample.labels.boxes) for sample in open_dataset(shared / "data" / name, "val")) > 10


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("offset", [(0, 0, 0), (500_000, 5_400_000, 300)])
def test_conversion_keeps_points_labels_and_splits(tmp_path, street, layout, offset):
    origin = np.array([offset], float)
    cloud = PointCloud(street.points[:, :3] + origin, {"intensity": street.points[:, 3]}, sensor_origins=origin)
    labels = make_labels(street.labels.boxes + np.pad(origin, ((0, 0), (0, 4))), ["<b>&"] * len(street.labels.boxes))
    write_dataset(tmp_path / "source", [("drive/b", cloud, labels), ("a", cloud, labels[:0])])
    write_split(tmp_path / "source", "val", ["drive_b"])
    assert sorted(convert_dataset(tmp_path / "source", tmp_path / "output", layout)) == ["a", "drive_b"]
    assert is_dataset(tmp_path / "output")
    assert [len(each.labels.boxes) for each in open_dataset(tmp_path / "output", "all")] == [0, len(labels.boxes)]
    (sample,) = open_dataset(tmp_path / "output", "val")
    assert_same_boxes(sample.labels.boxes, labels.boxes)
    assert sample.labels.classes.tolist() == labels.classes.tolist()
    np.testing.assert_array_equal(sample.read_cloud().positions, cloud.positions)
    np.testing.assert_array_equal(sample.read_cloud().sensor_origins, origin)


def test_written_files_follow_the_conventions_of_labelcloud_and_cvat(tmp_path):
    samples = [("a", PointCloud(np.ones((5, 3))), make_labels([BOX], ["Cone"]))]
    for layout in ("labelcloud", "cvat"):
        write_dataset(tmp_path / layout, samples, layout, ["Car"])
    (label,) = json.loads((tmp_path / "labelcloud/labels/a.json").read_text())["objects"]
    assert label["rotations"] == pytest.approx({"x": 0, "y": 0, "z": math.degrees(0.5)}, abs=1e-3)
    classes = json.loads((tmp_path / "labelcloud/labels/_classes.json").read_text())
    assert classes["format"] == "centroid_abs"
    assert [each["name"] for each in classes["classes"]] == ["Car", "Cone", "DontCare"]
    with zipfile.ZipFile(tmp_path / "cvat/annotations.zip") as archive:
        tracklet = ElementTree.fromstring(archive.read("tracklet_labels.xml")).find("tracklets/item")
        assert archive.read("frame_list.txt") == b"0 a\n"
    assert [float(tracklet.findtext(tag)) for tag in ("w", "h", "l", "poses/item/tz")] == [4, 2, 1.5, -1]


def make_centroid_file(rotation):
    label = {
        "name": "Car",
        "centroid": {"x": 10, "y": 2, "z": -1},
        "dimensions": {"length": 4, "width": 2, "height": 1.5},
        "rotations": {"x": 0, "y": 0, "z": rotation},
    }
    return json.dumps({"objects": [label]})


def make_vertices_file():
    corners = [(x, y, z) for z in (-0.75, 0.75) for x, y in ((-2, -1), (-2, 1), (2, 1), (2, -1))]
    cosine = math.cos(0.5)
    sine = math.sin(0.5)
    vertices = [(10 + x * cosine - y * sine, 2 + x * sine + y * cosine, z - 1) for x, y, z in corners]
    return json.dumps({"objects": [{"name": "Car", "vertices": vertices}]})


@pytest.mark.parametrize(
    ("contents", "yaw"),
    [
        ({"labels/a.json": make_centroid_file(2), "labels/_classes.json": '{"format": "centroid_abs"}'}, 0.0349),
        ({"labels/a.json": make_centroid_file(2), "labels/_classes.json": '{"format": "centroid_rel"}'}, 2),
        ({"labels/a.json": make_centroid_file(270)}, -math.pi / 2),
        ({"labels/a.json": make_vertices_file(), "labels/_classes.json": '{"format": "centroid_abs"}'}, 0.5),
        ({"labels/a.txt": "Car 0 0 0 0 0 0 0 1.5 2 4 10 2 -1 0.5"}, 0.5),
    ],
    ids=["centroid_abs", "centroid_rel", "degrees_without_classes", "vertices", "kitti_untransformed"],
)
def test_each_labelcloud_format_gives_the_box_and_skips_unopened_clouds(tmp_path, contents, yaw):
    write_files(tmp_path, contents | {"pointclouds/a.xyz": "1 2 3", "pointclouds/unopened.xyz": "1 2 3"})
    (sample,) = open_dataset(tmp_path, "val")
    assert_same_boxes(sample.labels.boxes, [[*BOX[:6], yaw]])


def test_cvat_export_gives_each_frames_clouds_and_labels(shared, tmp_path):
    samples = open_dataset(shared / "inputs/cvat_export", "val")
    assert [sample.labels.classes.tolist() for sample in samples] == [["car", "bus"], ["bus"], ["car"]]
    assert_same_boxes(samples[1].labels.boxes, [[0, 1, 0, 8.34, 23.01, 0.76, 3]])
    assert len(samples[0].read_cloud()) == 100
    shutil.copyfile(shared / "inputs/cvat_export/tracklet_labels.xml", tmp_path / "tracklet_labels.xml")
    with pytest.raises(ValueError, match="Save images"):
        open_dataset(tmp_path, "val")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"points/b.bin": ""}, r"b\.txt is missing"),
        ({"ImageSets/train.txt": "a"}, "its splits are train, all"),
        ({"ImageSets/val.txt": "a.bin\nb"}, "no cloud for 'b'"),
        ({"labels/a.json": "[]"}, "not a labelCloud label file"),
        ({"tracklet_labels.xml": "<a>"}, "not valid XML"),
    ],
)
def test_incomplete_directory_error_names_the_cause(tmp_path, contents, message):
    write_files(tmp_path, {"points/a.bin": "", "labels/a.txt": ""} | contents)
    with pytest.raises(ValueError, match=message):
        open_dataset(tmp_path, "val")


def test_camera_frame_labels_without_calibration_are_refused(tmp_path, street):
    write_kitti(tmp_path, street, street.labels.boxes)
    shutil.rmtree(tmp_path / "training/calib")
    with pytest.raises(ValueError, match="camera's frame; add its calib/"):
        open_dataset(tmp_path, "val")
