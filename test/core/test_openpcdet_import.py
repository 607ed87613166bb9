"""Checkpoints with their own OpenPCDet settings, against OpenPCDet's outputs."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from synthetic_checkpoint import make_points, make_tensor

from pvrcnn_core import Detector
from pvrcnn_core.model_config import NetworkConfig
from pvrcnn_core.weights.native import save_model
from pvrcnn_core.weights.openpcdet_config import read_architecture
from pvrcnn_core.weights.sources import load_model

TOLERANCE = 3e-4
MIN_BALL_MARGIN = 3e-5  # an RoI with a keypoint closer to a ball's surface may pool other neighbors


@pytest.fixture(scope="module")
def save_checkpoint(shared):
    make_state = runpy.run_path(str(shared / "reference/make_checkpoint.py"))["state_dict"]

    def save(case, path, **extra_content):
        path.parent.mkdir(parents=True, exist_ok=True)
        state = make_state("spconv2", folder=shared / "reference/configs" / case)
        torch.save({"model_state": state, **extra_content}, path, _use_new_zipfile_serialization=False)
        return path

    return save


@pytest.fixture
def case_directory(shared):
    return shared / "reference/configs/kitti_shapes"


def write_changed_yaml(case_directory, path, changes):
    """Write the model YAML with `changes`, which map dotted keys to values."""
    values = yaml.safe_load((case_directory / "model.yaml").read_text())
    values["DATA_CONFIG"]["_BASE_CONFIG_"] = str(case_directory / values["DATA_CONFIG"]["_BASE_CONFIG_"])
    for name, value in changes.items():
        *parents, key = name.split(".")
        section = values
        for parent in parents:
            section = section[int(parent)] if parent.isdigit() else section[parent]
        section[key] = value
    path.write_text(yaml.safe_dump(values, sort_keys=False))
    return path


@pytest.mark.parametrize("case", ["custom", "kitti_shapes", "one_class", "waymo"])
def test_configuration_matches_upstream_after_conversion(shared, save_checkpoint, tmp_path, case):
    directory = shared / "reference/configs" / case
    model = load_model(str(save_checkpoint(case, tmp_path / "model.pth")), str(directory / "model.yaml"))
    save_model(model, tmp_path / "model.safetensors")
    detector = Detector(tmp_path / "model.safetensors", device="cpu", upstream=True)
    calls = {}
    for name in ("voxel_encoder", "keypoint_encoder", "roi_head"):
        module = detector.runner.network.get_submodule(name)
        module.register_forward_hook(lambda _, inputs, output, name=name: calls.update({name: (inputs, output)}))
    for path in (directory / "frame_a.npz", directory / "frame_b.npz"):
        golden = np.load(path)
        detections = detector(golden["points"])
        voxels = calls["voxel_encoder"][1][0]
        keypoints = calls["keypoint_encoder"][1]
        (_, rois, _), refinement = calls["roi_head"]
        roi_order = np.abs(golden["rois"][:, None] - rois[0].numpy()).max(2).argmin(1)
        box_order = np.abs(golden["boxes"][:, None] - detections.boxes).max(2).argmin(1)
        roi_errors = np.abs(golden["rois"] - rois[0, roi_order].numpy()).max(1)
        is_stable = golden["roi_ball_margin"] > MIN_BALL_MARGIN + roi_errors
        is_stable_box = is_stable[golden["box_rois"]]
        assert (len(voxels.means), len(detections)) == (golden["voxel_count"], len(golden["boxes"]))
        assert is_stable_box.sum() >= 5
        assert [detections.classes[row] for row in box_order] == [
            detector.config.class_names[label - 1] for label in golden["labels"]
        ]
        np.testing.assert_array_equal(keypoints.xyz[0], golden["keypoints"])
        for actual, expected in (
            (voxels.means[voxels.first_point.argsort()][golden["voxel_rows"]], golden["voxel_features"]),
            (keypoints.features[golden["keypoint_rows"]], golden["keypoint_features"]),
            (keypoints.logits.sigmoid()[:, 0], golden["keypoint_scores"]),
            (rois[0, roi_order], golden["rois"]),
            (refinement.logits[0, roi_order][is_stable], golden["rcnn_logits"][is_stable]),
            (detections.boxes[box_order][is_stable_box], golden["boxes"][is_stable_box]),
            (detections.scores[box_order][is_stable_box], golden["scores"][is_stable_box]),
        ):
            np.testing.assert_allclose(actual, expected, atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("case", ["variant", "plusplus"])
def test_unusual_configuration_and_pv_rcnn_plusplus_match_upstream(tmp_path, case):
    """OpenPCDet's own modules computed the tensors' shapes and the expected boxes."""
    config = Path(__file__).with_name(f"openpcdet_{case}.yaml")
    expected = np.load(config.with_suffix(".npz"))
    shapes = json.loads(str(expected["shapes"]))
    torch.save({"model_state": {name: make_tensor(name, shape) for name, shape in shapes.items()}}, tmp_path / "a.pth")
    save_model(load_model(str(tmp_path / "a.pth"), str(config)), tmp_path / "a.safetensors")
    detector = Detector(tmp_path / "a.safetensors", upstream=True)
    detections = detector(make_points(6))
    assert detections.classes == [("Cart", "Person")[label - 1] for label in expected["labels"]]
    np.testing.assert_allclose(detections.boxes, expected["boxes"], atol=TOLERANCE)
    np.testing.assert_allclose(detections.scores, expected["scores"], atol=TOLERANCE)
    (warning,) = detector(make_points(4)).warnings
    assert "'elongation'" in warning
    assert len(detector(np.zeros((0, 6)))) == 0


def test_custom_dataset_model_gets_unleveled_unscaled_points_by_default(shared, save_checkpoint, tmp_path):
    directory = shared / "reference/configs/custom"
    golden = np.load(directory / "frame_b.npz")
    checkpoint = save_checkpoint("custom", tmp_path / "model.pth")
    detections = Detector(
        checkpoint, config=directory / "model.yaml", device="cpu", precision="float32", keypoints=4096
    )(golden["points"])
    errors = np.abs(golden["boxes"][:, None, :6] - detections.boxes[:, :6]).max(2).min(1)
    assert np.mean(errors < 0.02) > 0.9


@pytest.mark.parametrize(
    ("checkpoint_path", "yaml_path", "base_directory"),
    [
        ("output/group/mine/default/ckpt/checkpoint_epoch_80.pth", "output/group/mine/default/mine.yaml", "tools/cfgs"),
        ("models/pv_rcnn_8369.pth", "models/settings.yml", "models/cfgs"),
    ],
)
def test_yaml_beside_a_checkpoint_with_kitti_shapes_sets_its_range(
    save_checkpoint, case_directory, tmp_path, checkpoint_path, yaml_path, base_directory
):
    checkpoint = save_checkpoint("kitti_shapes", tmp_path / checkpoint_path)
    (tmp_path / yaml_path).write_text((case_directory / "model.yaml").read_text(), "utf-8-sig", newline="\r\n")
    (tmp_path / yaml_path).with_name("ros_parameters.yaml").write_text("pvrcnn: {}")
    with pytest.raises(ValueError, match=r"_BASE_CONFIG_.*around_dataset\.yaml' was not found"):
        Detector(checkpoint, device="cpu")
    shutil.copytree(case_directory / "cfgs", tmp_path / base_directory, copy_function=shutil.copyfile)
    assert Detector(checkpoint, device="cpu").config.lower == (-40, -40, -3)


def test_checkpoint_without_yaml_is_refused_or_logs_the_assumption(save_checkpoint, tmp_path, caplog):
    trained = save_checkpoint("kitti_shapes", tmp_path / "checkpoint_epoch_80.pth", epoch=80, optimizer_state=None)
    for path in (trained, save_checkpoint("one_class", tmp_path / "other_shapes.pth")):
        with pytest.raises(ValueError, match="set config to its OpenPCDet model YAML"):
            Detector(path, device="cpu")
    assert load_model(str(trained), "kitti").network.config == NetworkConfig()
    assert (
        load_model(str(save_checkpoint("kitti_shapes", tmp_path / "pv_rcnn_8369.pth"))).network.config
        == NetworkConfig()
    )
    assert not caplog.records
    load_model(str(save_checkpoint("kitti_shapes", tmp_path / "renamed.pth")))
    assert "Assuming KITTI's range" in caplog.text


def test_ambiguous_or_mismatched_yaml_is_refused(shared, save_checkpoint, case_directory, tmp_path):
    checkpoint = save_checkpoint("kitti_shapes", tmp_path / "model.pth")
    for name in ("first.yaml", "second.yaml"):
        write_changed_yaml(case_directory, tmp_path / name, {})
    for weights, config, message in (
        (checkpoint, "", "several model YAML files"),
        (checkpoint, shared / "reference/configs/one_class/model.yaml", "does not match.*tensor"),
        ("bundled", tmp_path / "first.yaml", "holds its own settings"),
    ):
        with pytest.raises(ValueError, match=message):
            Detector(weights, config=config, device="cpu")


def test_published_settings_give_the_published_configuration(case_directory, tmp_path, caplog):
    changes = {"DATA_CONFIG._BASE_CONFIG_": "cfgs/dataset_configs/kitti_dataset.yaml"}
    assert (
        read_architecture(write_changed_yaml(case_directory, tmp_path / "a.yaml", changes)).build_config()
        == NetworkConfig()
    )
    assert "published kitti_dataset.yaml" in caplog.text


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("MODEL.NAME", "VoxelRCNN"),
        ("MODEL.BACKBONE_3D.NAME", "UNetV2"),
        ("MODEL.BACKBONE_2D.LAYER_STRIDES", [2, 2]),
        ("MODEL.DENSE_HEAD.NAME", "AnchorHeadMulti"),
        ("MODEL.DENSE_HEAD.TARGET_ASSIGNER_CONFIG.BOX_CODER_CONFIG", {"code_size": 9}),
        ("MODEL.DENSE_HEAD.ANCHOR_GENERATOR_CONFIG.1.anchor_bottom_heights", [0, 1]),
        ("MODEL.PFE.SAMPLE_METHOD", "random"),
        ("MODEL.PFE.SA_LAYER.x_conv3.NAME", "VoxelPool"),
        ("MODEL.PFE.NUM_KEYPOINTS", "many"),
        ("MODEL.ROI_HEAD.CLASS_AGNOSTIC", False),
        ("MODEL.ROI_HEAD.A_FORKS_OPTION", 1),
        ("MODEL.POST_PROCESSING.NMS_CONFIG.MULTI_CLASSES_NMS", True),
        ("DATA_CONFIG.MAX_SWEEPS", 10),
        ("DATA_CONFIG.DATA_PROCESSOR", [{"NAME": "sample_points"}]),
        ("DATA_CONFIG.NORMALIZE_INTENSITY", True),
    ],
)
def test_unimplemented_setting_raises_error_naming_it(case_directory, tmp_path, key, value):
    with pytest.raises(ValueError, match=rf"a\.yaml: .*{key.rsplit('.', 1)[1]}"):
        read_architecture(write_changed_yaml(case_directory, tmp_path / "a.yaml", {key: value}))
