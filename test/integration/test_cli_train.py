import json
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import crop_scan, make_street_records, run_with_torchrun, write_bag

from pvrcnn_core.datasets.labeled import open_dataset
from pvrcnn_core.training.run import train_model
from pvrcnn_core.training.state import lock_run_directory
from pvrcnn_core.weights.sources import load_model
from pvrcnn_ros.offline.dataset_records import TRUTH_TOPIC

FIXTURES = Path(__file__).parents[1] / "fixtures"
PACK = sorted((FIXTURES / "0.2.0/pack").iterdir())


def test_record_correct_fine_tune_and_deploy(pvrcnn, street):
    write_bag(
        Path("run"),
        [
            record
            for record in make_street_records(street, 5)
            if record.topic != TRUTH_TOPIC or record.log_time_ns < 5.15e9
        ],
    )
    assert "3 of them model-labelled" in pvrcnn("convert", "run", "data").err
    samples = open_dataset(Path("data"), "all")
    np.testing.assert_allclose(samples[0].labels.boxes[:, :6], crop_scan(street)[1].boxes[:, :6], atol=1e-3)
    assert json.loads(pvrcnn("eval", "run", "--truth", "data", "--json").out)["frames"] == 5
    for path in Path("data/labels").iterdir():
        path.write_text(path.read_text().replace("Car", "Cart"))
    Path("preset.yaml").write_text(
        "batch_size: 2\nrois: 8\nlearning_rate: 1e-4\nkeypoints: [64, 64]\naugmentation: {window: 19.2, relocate: true}"
    )
    arguments = [
        "train",
        "data",
        "-o",
        "tuned",
        "--preset",
        "preset.yaml",
        "--weights",
        "bundled",
        "--classes",
        "Cart,Pedestrian",
        "--steps",
    ]
    run_with_torchrun(*arguments, 3)
    assert "from step 3 of 4" in pvrcnn(*arguments, 4).err
    assert {path.name for path in Path("tuned").iterdir()} == {
        "state.pt",
        "weights.safetensors",
        "best.safetensors",
        "loss.png",
    }
    assert load_model("tuned/weights.safetensors").network.config.class_names == ("Cart", "Pedestrian")
    assert len(pvrcnn("detect", "run", "--weights", "tuned/best.safetensors", "--json").out.splitlines()) == 5


@pytest.fixture
def started_run(pvrcnn):
    """Return the arguments that resume a run of one step, without its data."""
    arguments = ["train", "-o", "run", "--preset", FIXTURES / "center.yaml", "--device", "cpu"]
    pvrcnn(*arguments, *PACK, "--steps", 1)
    return [*arguments, "--steps", 2]


def test_run_in_a_locked_directory_is_refused(pvrcnn, started_run):
    with lock_run_directory(Path("run")):
        assert "another training run is using run" in pvrcnn(*started_run, *PACK, status=2).err
    assert "Step 2 of 2" in pvrcnn(*started_run, *PACK[::-1]).err


def test_resuming_with_other_data_or_classes_is_refused(pvrcnn, started_run):
    saved = Path("run/state.pt").read_bytes()
    assert "holds a run on other data" in pvrcnn(*started_run, *PACK, PACK[-1], status=2).err
    assert "holds a run with another" in pvrcnn(*started_run, *PACK, "--classes", "Car", status=2).err
    assert Path("run/state.pt").read_bytes() == saved


def test_resuming_with_a_preset_for_another_head_is_refused(pvrcnn, started_run):
    saved = Path("run/state.pt").read_bytes()
    assert "holds a run with another" in pvrcnn(*started_run, *PACK, "--preset", "kitti", status=2).err
    assert Path("run/state.pt").read_bytes() == saved


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped_byte", "other_format"])
def test_damaged_state_is_named_and_kept(pvrcnn, started_run, damage):
    path = Path("run/state.pt")
    content = bytearray(path.read_bytes())
    if damage == "flipped_byte":
        content[content.index(b"pvrcnn-training") + 100] ^= 1
    path.write_bytes(content[: {"empty": 0, "truncated": len(content) // 2}.get(damage)])
    if damage == "other_format":
        torch.save([1, 2], path)
    damaged = path.read_bytes()
    assert "run/state.pt is damaged" in pvrcnn(*started_run, *PACK, status=2).err
    assert path.read_bytes() == damaged


def test_pack_with_overwrite_keeps_unrelated_files_and_trains_in_python(pvrcnn):
    pvrcnn("pack", *PACK, "-o", "packed")
    Path("packed/notes.txt").write_text("mine")
    assert "pass --overwrite" in pvrcnn("pack", *PACK, "-o", "packed", status=2).err
    pvrcnn("pack", *PACK, "-o", "packed", "--overwrite")
    assert Path("packed/notes.txt").read_text() == "mine"
    directories = [path for path in Path("packed").iterdir() if path.is_dir()]
    weights = train_model(directories, Path("run"), preset=str(FIXTURES / "center.yaml"), minutes=0, device="cpu")
    assert load_model(str(weights)).network.config.class_names == ("Car", "Pedestrian")
