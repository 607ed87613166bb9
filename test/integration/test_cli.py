import importlib.metadata
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from samples import (
    FIRST_STAMP,
    PERIOD,
    SECOND,
    assert_same_centers,
    crop_scan,
    make_boxes_record,
    make_pose,
    make_street_records,
    make_tf_record,
    parse_json_lines,
    run_with_torchrun,
    write_bag,
)

from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.settings import StreamSettings
from pvrcnn_ros.bags.reading import Bag
from pvrcnn_ros.conversions.detections import make_label_detections, read_detections
from pvrcnn_ros.offline import run_conversion, run_detection, run_evaluation

SCREEN_LINE_COUNT = 24
LABEL_LINE = "5 0 0 4 2 1.5 0 Car"
KITTI_LINE = "Car 0 0 0 500 150 600 250 1.5 1.6 4 0 1.7 15 0"


def test_detect_help_fits_common_options_on_one_screen_without_numpy():
    program = "import sys; sys.modules['numpy'] = None; from pvrcnn_ros.cli.__main__ import main; main()"
    environment = os.environ | {"COLUMNS": "80", "TERM": "dumb"}
    text = subprocess.check_output([sys.executable, "-c", program, "detect", "--help"], text=True, env=environment)
    first_screen = "\n".join(text.splitlines()[:SCREEN_LINE_COUNT])
    for option in ("--output", "--json", "--topic", "--weights", "--score-threshold", "--params-file", "--help"):
        assert option in first_screen
    assert "--sensor-height" not in first_screen
    assert "--sensor-height" in text


def test_version_prints_the_installed_version(pvrcnn):
    assert pvrcnn("--version").out == f"pvrcnn {importlib.metadata.version('pvrcnn_ros')}\n"


def test_point_files_give_the_detectors_boxes_in_each_format(pvrcnn, street, detector):
    points = crop_scan(street)[0]
    expected = detector(points)
    assert len(expected) > 0
    Path("scans").mkdir()
    np.save("scans/a.npy", points)
    points.tofile("scans/b.bin")
    rows = parse_json_lines(pvrcnn("detect", "scans", "--json", "-o", "out", "--report", "r.html").out)
    assert [list(row) for row in rows] == [["frame", "boxes", "scores", "classes"]] * 2
    for boxes in (rows[0]["boxes"], rows[1]["boxes"], np.loadtxt("out/b.txt", usecols=range(7), ndmin=2)):
        np.testing.assert_allclose(boxes, expected.boxes, atol=1e-3)
    assert "Sample frames" in Path("r.html").read_text()
    assert expected.classes[0] in pvrcnn("detect", "scans/a.npy", "-o", "a.png").out
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    Path("scans/c.pcd").write_text("nonsense")
    output = pvrcnn("detect", "scans", "--json", status=1)
    assert len(output.out.splitlines()) == 2
    assert "c.pcd" in output.err


def test_every_sensor_file_is_read(pvrcnn, shared):
    rows = parse_json_lines(pvrcnn("detect", shared / "data/sensor_files", "--json").out)
    assert len({row["frame"].split("/")[0] for row in rows}) == len(list(shared.glob("data/sensor_files/*")))
    assert any(row["boxes"] for row in rows)


def test_bag_detections_score_the_same_from_each_output_format(pvrcnn, street, detector):
    write_bag(Path("run"), make_street_records(street))
    Path("params.yaml").write_text("/**:\n  ros__parameters:\n    target_frame: base_link\n    autostart: false")
    pvrcnn("detect", "run", "-o", "out", "--with-input", "--params-file", "params.yaml", "--report", "r.html")
    bag = Bag(Path("out"))
    assert {topic.name: (count, topic.is_latched) for topic, count in bag.topic_counts.items()} == {
        "/tf_static": (1, True),
        **dict.fromkeys(["/points", "/ground_truth", "/pvrcnn/detections", "/pvrcnn/markers"], (4, False)),
    }
    cloud_times, detection_times = (
        [record.log_time_ns for record in bag.read_records([topic])] for topic in ("/points", "/pvrcnn/detections")
    )
    assert detection_times == cloud_times
    detections = read_detections(bag.read_first_message("/pvrcnn/detections"))
    assert_same_centers(detections.boxes[:, :3] - (0, 0, 1.2), detector(crop_scan(street)[0]).boxes, 1e-3)
    pvrcnn("detect", "run", "-o", "out.jsonl")
    pvrcnn("detect", "run", "-o", "alone.mcap")
    scores = {
        json.loads(pvrcnn("eval", data, "--detections", saved, "--json").out)["mean_ap_distance"]
        for data, saved in [("out", "/pvrcnn/detections"), ("run", "out.jsonl"), ("run", "alone.mcap")]
    }
    assert len(scores) == 1
    assert scores.pop() > 50
    assert "'map'" in pvrcnn("detect", "run", "-o", "none", "--target-frame", "map", status=2).err
    assert not Path("none").exists()


def test_python_functions_convert_detect_and_evaluate(tmp_path, street):
    bag = write_bag(tmp_path / "run", make_street_records(street, 2))
    conversion = run_conversion(str(bag), tmp_path / "data")
    assert (conversion.sample_count, conversion.model_labeled_count, conversion.faults) == (2, 0, [])
    streamed = []
    settings = StreamSettings(score_threshold=0.1)
    detection = run_detection(
        tmp_path / "data", tmp_path / "out.jsonl", settings=settings, handle_sample=streamed.append
    )
    assert [sample.name for sample in detection.samples] == [sample.name for sample in streamed]
    assert len(streamed) == 2
    evaluation = run_evaluation(tmp_path / "data", tmp_path / "out.jsonl", split="all")
    assert evaluation.mean_ap_with_misses == evaluation.summary["mean_ap_iou"] > 30
    with pytest.raises(FileNotFoundError):
        run_detection(tmp_path / "missing")


def test_truncated_bag_gives_partial_output_and_status_1(pvrcnn, street):
    path = write_bag(Path("run.mcap"), make_street_records(street, 12))
    path.write_bytes(path.read_bytes()[:-900_000])
    assert "truncated" in pvrcnn("detect", path, "-o", "out.jsonl", status=1).err
    assert 3 < len(Path("out.jsonl").read_text().splitlines()) < 12


def test_recorded_detections_are_paired_by_stamp_and_transformed(pvrcnn, street):
    labels = crop_scan(street)[1]
    in_map = make_label_detections(labels[labels.classes != "DontCare"]).apply_transform(
        make_pose((50, 0, 1.2), (0, 0, 90))
    )
    in_map.classes[:] = [f"their {name}" for name in in_map.classes]
    recorded = [
        make_boxes_record(LabeledBoxes.from_detections(in_map), stamp, "map", "/theirs")._replace(
            log_time_ns=stamp + 3 * 10**7
        )
        for stamp in (FIRST_STAMP, FIRST_STAMP + PERIOD, 9 * SECOND)
    ]
    robot_pose = make_tf_record("/tf_static", "map", "base_link", make_pose((50, 0, 0), (0, 0, 90)), FIRST_STAMP)
    write_bag(Path("run"), [robot_pose, *make_street_records(street), *recorded])
    arguments = ["eval", "run", "--truth", "ground_truth", "--detections", "/ground_truth", "--json", "--min-ap", 100]
    summary = json.loads(pvrcnn(*arguments).out)
    assert summary["mean_ap_iou"] == summary["mean_ap_distance"] == 100
    assert in_map.classes[0] in pvrcnn("eval", "run", "--detections", "/theirs", "--min-ap", 50, status=1).err
    names = ",".join(f"{name}={name.removeprefix('their ')}" for name in set(in_map.classes))
    output = pvrcnn("eval", "run", "--detections", "/theirs", "--class-names", names, "--json", "--report", "r.html")
    summary = json.loads(output.out)
    assert summary.items() >= {"mean_ap_iou": 100, "frames": 2, "unpaired_labels": 2, "unpaired_detections": 1}.items()
    assert summary["latency_ms"]["median"] == 30
    assert "2 frames of labels" in output.err
    assert "percent" in pvrcnn("eval", "run", "--min-ap", 0.5, status=2).err


def write_partly_answered_files(label_line, answered_count=25, frame_count=100):
    for directory in ("data/points", "data/labels", "results"):
        Path(directory).mkdir(parents=True)
    for index in range(frame_count):
        np.save(f"data/points/{index:06}.npy", np.zeros((0, 4), np.float32))
        Path(f"data/labels/{index:06}.txt").write_text(f"{label_line}\n" * 2)
    for index in range(answered_count):
        Path(f"results/{index:06}.txt").write_text(f"{label_line} {0.9 - index / 100:.2f}\n" * 2)


@pytest.mark.parametrize(
    ("data", "label_line"), [("data", LABEL_LINE), ("data/labels", LABEL_LINE), ("data/labels", KITTI_LINE)]
)
def test_unanswered_files_count_as_misses_for_min_ap(pvrcnn, data, label_line):
    write_partly_answered_files(label_line)
    arguments = ["eval", data, "--detections", "results", "--min-ap"]
    assert "75 unanswered frames as misses, 25.00" in pvrcnn(*arguments, 90, status=1).err
    pvrcnn(*arguments, 24)


def test_unanswered_messages_count_as_misses_for_min_ap(pvrcnn, street):
    answer = make_boxes_record(crop_scan(street)[1], FIRST_STAMP, topic="/theirs")
    write_bag(Path("run"), [answer, *make_street_records(street, 20)])
    output = pvrcnn("eval", "run", "--detections", "/theirs", "--json", "--min-ap", 90, status=1)
    assert json.loads(output.out)["mean_ap_iou"] == 100
    assert "19 unanswered frames as misses, 5.00" in output.err


def test_kitti_results_score_as_in_openpcdet(pvrcnn, shared):
    with tarfile.open(shared / "data/kitti_eval/frames.tar.xz") as archive:
        archive.extractall(filter="data")
    table = json.loads(pvrcnn("eval", "label_2", "--detections", "results", "--json").out)
    expected = json.loads((shared / "data/kitti_eval/expected.json").read_text())
    assert table == {
        metric: {name: pytest.approx(ap, abs=0.1) for name, ap in rows.items()} for metric, rows in expected.items()
    }


def test_directory_its_bag_and_its_saved_results_score_the_same(pvrcnn, shared):
    directory = shared / "data/kitti_tracking"
    pvrcnn("convert", directory, "drive")
    pvrcnn("detect", directory, "-o", "results", "--score-threshold", 0.1)
    direct, from_bag, saved = (
        json.loads(pvrcnn("eval", *arguments, "--json").out)
        for arguments in ([directory], ["drive"], [directory, "--detections", "results"])
    )
    assert direct["classes"]["Car"]["ap_iou"] > 50
    assert direct["classes"] == from_bag["classes"]
    assert saved["3d_r40"]["Car"] == pytest.approx(direct["3d_r40"]["Car"], abs=4)  # files share no ground


def test_tracking_metrics_of_a_directory_and_of_its_bag_agree(pvrcnn, shared):
    directory = shared / "data/kitti_tracking"
    pvrcnn("convert", directory, "drive")
    direct, from_bag = (
        json.loads(pvrcnn("eval", data, "--tracking", "--json").out)["tracking"]["Car"] for data in (directory, "drive")
    )
    assert from_bag["labels"] >= direct["labels"] > 0.9 * from_bag["labels"] > 100
    assert direct["hota"] > 40
    assert from_bag["hota"] == pytest.approx(direct["hota"], abs=5)  # the bag does not hold the camera's view
    assert from_bag["velocity_error_median"] == pytest.approx(direct["velocity_error_median"], abs=0.05)


def test_recorded_ids_are_scored_as_tracks(pvrcnn, street):
    labels = crop_scan(street)[1]
    cars = labels[labels.classes == "Car"][:2]
    records = []
    for index in range(4):
        stamp = FIRST_STAMP + index * PERIOD
        records.append(make_boxes_record(cars, stamp, ids=[1, 2]))
        records.append(make_boxes_record(cars, stamp, topic="/theirs", ids=[7, 8 if index < 2 else 9]))
    output = pvrcnn("eval", write_bag(Path("run"), records), "--detections", "/theirs", "--json", "--report", "r.html")
    assert json.loads(output.out)["tracking"]["Car"].items() >= {"id_switches": 1, "mota": 87.5}.items()
    assert "Tracks" in Path("r.html").read_text()


def test_bags_are_sharded_under_torchrun_and_merged(pvrcnn, street):
    for name in ("a", "b.mcap", "more/c"):
        write_bag(Path("bags", name), make_street_records(street, 2))
    single = json.loads(pvrcnn("eval", "bags", "--json").out)
    sharded = json.loads(run_with_torchrun("eval", "bags", "--json", "--threads", 1))
    assert single["mean_ap_distance"] > 50
    assert (sharded["classes"], sharded["frames"]) == (single["classes"], 6)
    rows = parse_json_lines(run_with_torchrun("detect", "bags", "-o", "out", "--json", "--threads", 1))
    assert [row["frame"].rsplit("/", 1)[0] for row in rows[::2]] == ["a", "b.mcap", "more/c"]
    assert json.loads(pvrcnn("eval", "bags", "--detections", "out", "--json").out)["frames"] == 6


def test_converted_checkpoint_is_benchmarked(pvrcnn, checkpoint, shared):
    pvrcnn("convert", checkpoint(), "model.safetensors")
    np.save("scan.npy", np.load(shared / "reference/tiny.npz")["points"])
    result = json.loads(
        pvrcnn("bench", "scan.npy", "--weights", "model.safetensors", "--upstream", "--runs", 1, "--json").out
    )
    assert result["boxes_agreeing"] >= result["boxes"] - 1 > 0
    assert result["stages"]["keypoint_encoder"]["shape"] == [2048, 128]
    assert len(result["mean_neighbours"]) == 12
    assert "stock way" in pvrcnn("bench", "scan.npy", "--runs", 1).out
