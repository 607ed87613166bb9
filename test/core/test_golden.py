"""Every stage against OpenPCDet's and MMDetection3D's own outputs for a synthetic checkpoint."""

import zlib

import numpy as np
import pytest
import torch

from pvrcnn_core import Detector
from pvrcnn_core.runtime.preparation import build_baseline_runner
from pvrcnn_core.runtime.runners import Runner
from pvrcnn_core.weights.native import assemble_network

TOLERANCE = 3e-4
LEVELS = ["conv1", "conv2", "conv3", "conv4", "conv_out"]
FILES = {"openpcdet": ["tiny", "crop", "full"], "mmdet3d": ["tiny_mmdet3d", "crop_mmdet3d"]}
NAMES = {"openpcdet": ["Car", "Pedestrian", "Cyclist"], "mmdet3d": ["Pedestrian", "Cyclist", "Car"]}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.cpu() if torch.is_tensor(actual) else actual, expected, atol=TOLERANCE, rtol=0)


def trace_modules(detector, points):
    """Return the detections, and each module's last inputs and output."""
    runner = detector.runner
    calls = {}
    detector.runner = Runner(runner.network, runner.device, runner.thread_count)
    hooks = [
        module.register_forward_hook(lambda _, inputs, output, name=name: calls.update({name: (inputs, output)}))
        for name, module in runner.network.named_modules()
    ]
    detections = detector(points)
    for hook in hooks:
        hook.remove()
    detector.runner = runner
    return detections, calls


def check_sparse(calls, golden):
    voxels = calls["voxel_encoder"][1][0]
    levels = calls["voxel_backbone"][1]
    for name, (sites, features, *_) in zip(["voxel", *LEVELS], [voxels[:2], *levels], strict=True):
        order = voxels.first_point.argsort() if name in ("voxel", "conv1") else slice(None)
        coordinates = torch.stack(sites.get_coordinates()[1:], 1)[order].cpu().numpy().astype("<i4")
        assert len(coordinates) == golden[f"{name}_count"]
        assert zlib.crc32(coordinates.tobytes()) == golden[f"{name}_coords_crc32"]
        assert_close(features[order][golden[f"{name}_rows"]], golden[f"{name}_features"])
        assert_close(features.double().mean(0), golden[f"{name}_mean"])


def check_first_stage(network, calls, golden, names):
    (bev,), bev_features = calls["bev_backbone"]
    cells = torch.tensor(golden["bev_cells"] @ [176, 1], device=bev.rows.device)
    assert_close(bev.rows[bev.index.flatten()[cells]], golden["bev_in_features"])
    assert_close(bev_features.gather_cells(cells), golden["bev_out_features"])
    assert_close(
        bev_features.gather_cells(torch.arange(200 * 176, device=cells.device)).double().mean(0), golden["bev_out_mean"]
    )

    class_order = np.array([NAMES["openpcdet"].index(name) for name in names])
    upstream_anchors = golden["rpn_top_anchors"]
    anchors = torch.tensor(
        upstream_anchors // 6 * 6 + 2 * class_order[upstream_anchors % 6 // 2] + upstream_anchors % 2,
        device=cells.device,
    )
    logits = network.proposal_head.compute_logits(bev_features)[0, anchors]
    assert_close(logits.amax(1), golden["rpn_top_logits"])
    assert_close(logits[:256, class_order], golden["rpn_class_logits"])
    assert_close(
        network.proposal_head.predict_boxes(bev_features, 0 * anchors[:256], anchors[:256]), golden["rpn_boxes"]
    )


def check_keypoints(calls, golden):
    keypoints = calls["keypoint_encoder"][1]
    gathered = calls["keypoint_encoder.fuse"][0][0]
    assert calls["keypoint_encoder"][0][0].points[0, :, 0].isfinite().sum() == golden["num_points_in_range"]
    np.testing.assert_array_equal(keypoints.xyz[0].cpu(), golden["keypoints"])
    assert_close(gathered[golden["keypoint_rows"]], golden["keypoint_features_raw"])
    assert_close(gathered.double().mean(0), golden["keypoint_features_raw_mean"])
    assert_close(keypoints.features[golden["keypoint_rows"]], golden["keypoint_features"])
    assert_close(keypoints.logits.sigmoid()[:, 0], golden["keypoint_scores"])


def check_second_stage(calls, golden):
    """Return which RoIs have no keypoint within rounding error of a ball's surface."""
    (_, rois, _), refined = calls["roi_head"]
    order = np.abs(golden["rois"][:, None] - rois[0].cpu().numpy()).max(2).argmin(1)
    assert_close(rois[0, order], golden["rois"])
    is_stable = golden["roi_ball_margin"] > 3e-5
    roi, point = np.divmod(golden["grid_rows"], 216)
    (_, _, queries), pooled = calls["roi_head.pool"]
    assert_close(queries.xyz[0, order[roi] * 216 + point], golden["grid_points"])
    assert_close(pooled[(order[roi] * 216 + point)[is_stable[roi]]], golden["grid_features"][is_stable[roi]])
    assert_close(calls["roi_head.shared"][1][order[:8][is_stable[:8]]], golden["rcnn_shared"][is_stable[:8]])
    for values, name in zip(refined, ["rcnn_logits", "rcnn_residuals", "rcnn_boxes"], strict=True):
        assert_close(values[0, order[is_stable]], golden[name][is_stable])
    return is_stable


def check_boxes(detections, golden, names, is_stable):
    assert len(detections) == len(golden["boxes"])
    order = np.abs(golden["boxes"][:, None] - detections.boxes).max(2).argmin(1)
    is_stable = is_stable[golden["box_rois"]]
    assert_close(detections.boxes[order][is_stable], golden["boxes"][is_stable])
    assert_close(detections.scores[order][is_stable], golden["scores"][is_stable])
    np.testing.assert_allclose(detections.boxes[order], golden["boxes"], atol=0.1)
    assert [detections.classes[i] for i in order] == [names[label - 1] for label in golden["labels"]]


def check_all_stages(detector, golden, names):
    detections, calls = trace_modules(detector, golden["points"])
    with torch.no_grad():
        check_sparse(calls, golden)
        check_first_stage(detector.runner.network, calls, golden, names)
    check_keypoints(calls, golden)
    is_stable = check_second_stage(calls, golden)
    check_boxes(detections, golden, names, is_stable)
    if detector.runner.device.type == "cuda":  # again, as one graph
        check_boxes(detector(golden["points"]), golden, names, is_stable)


@pytest.mark.parametrize("layout", ["spconv1", "spconv2", "early2"])
@pytest.mark.parametrize("flavor", FILES)
def test_every_stage_matches_upstream(shared, checkpoint, flavor, layout):
    detector = Detector(checkpoint(flavor, layout), upstream=True)
    for name in FILES[flavor]:
        check_all_stages(detector, np.load(shared / f"reference/{name}.npz"), NAMES[flavor])


@pytest.mark.spconv
def test_spconv_backend_matches_upstream(shared, checkpoint):
    detector = Detector(checkpoint(), device="cpu", upstream=True, sparse_backend="spconv")
    check_all_stages(detector, np.load(shared / "reference/crop.npz"), NAMES["openpcdet"])
    assert len(detector(np.zeros((0, 4)))) == 0


def test_baseline_runner_matches_upstream(shared, checkpoint):
    detector = Detector(checkpoint(), device="cpu", upstream=True)
    network = assemble_network(detector.config, detector.model.network.state_dict())
    detector.runner = build_baseline_runner(network, torch.device("cpu"), 2)
    check_all_stages(detector, np.load(shared / "reference/tiny.npz"), NAMES["openpcdet"])
