import itertools
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from training_samples import make_car_scan, make_dataset

from pvrcnn_core import Detector, Ground, ops
from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.model_config import NetworkConfig, ObjectClass, SelectionConfig
from pvrcnn_core.network.model import PVRCNN
from pvrcnn_core.training import loop
from pvrcnn_core.training.batches import Batch
from pvrcnn_core.training.loop import Trainer
from pvrcnn_core.training.losses import complete_label_boxes
from pvrcnn_core.training.muon import Muon
from pvrcnn_core.training.proposal_losses import match_anchors
from pvrcnn_core.training.recipe import PRESETS, Augmentation, Recipe, Supervision, load_recipe
from pvrcnn_core.training.roi_sampling import draw_balanced_rois, select_false_proposals
from pvrcnn_core.training.setup import fit_recipe
from pvrcnn_core.training.state import read_state
from pvrcnn_core.training.step import compute_losses
from pvrcnn_core.training.transfer import copy_weights

CPU = torch.device("cpu")
NO_AUGMENTATION = Augmentation(paste={}, paste_others=0, rotation=0, scale=(1, 1))
CONFIGS = {"anchor": tiny.PAPER, "center": tiny.ROBOT, "sparse": tiny.SPARSE}


def make_recipe(config=tiny.ROBOT, **changes):
    recipe = Recipe(
        replace(config, keypoints=96, grid_size=3, proposals=SelectionConfig(64, 0.7, 8)),
        augmentation=NO_AUGMENTATION,
        batch_size=2,
        warm_up=0.1,
        proposals=SelectionConfig(128, 0.8, 32),
        rois=16,
        confidence_target="match" if config is tiny.SPARSE else "iou",
        mixed_precision=False,
    )
    return replace(recipe, **changes)


def make_batch(labeled_classes=(True, True, True), label=0):
    points = tiny.cloud(40)[None]
    boxes = torch.tensor([[[*points[0, 0, :3], 4, 2, 1.5, 0.3]]])
    supervision = torch.tensor([[int(Supervision.ALL)]])
    return Batch(
        points, torch.zeros(1, 1, 2), boxes, torch.tensor([[label]]), supervision, torch.tensor([labeled_classes])
    )


@pytest.mark.parametrize("head", CONFIGS)
def test_tiny_model_overfits_one_scan(tmp_path, head):
    points, labels = make_car_scan()
    trainer = Trainer(
        make_dataset(points, labels), make_recipe(CONFIGS[head], steps=300, first_phase=0.2), tmp_path, CPU
    )
    *_, history = trainer.run_steps()
    assert history.losses[0][2] == 0 < history.losses[-1][2]
    assert (np.mean(history.losses[-20:], 0)[:2] < 0.3 * np.mean(history.losses[:5], 0)[:2]).all()
    detections = Detector(tmp_path / "weights.safetensors", device="cpu", upstream=True)(points, Ground(1.73))
    assert detections.classes[0] == "Car"
    assert ops.compute_box_iou(torch.from_numpy(detections.boxes[:1]), torch.from_numpy(labels.boxes)) > 0.7


@pytest.mark.parametrize("head", ["center", "sparse"])
def test_triton_losses_and_gradients_equal_the_cpu_ones(head):
    pytest.importorskip("triton")
    recipe = replace(make_recipe(CONFIGS[head]), proposals=SelectionConfig(16, 0.8, 4), rois=4, confidence_target="iou")
    results = []
    for backend, device in (("cpu", "cpu"), ("cuda", "cuda" if torch.cuda.is_available() else "cpu")):
        network = tiny.network(CONFIGS[head]).to(device).train()
        batch = Batch(*(tensor.to(device) for tensor in make_batch()))
        with ops.use_backend(backend), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            losses = compute_losses(network, batch, recipe, True, np.random.default_rng(0))
            losses.sum().backward()
        results.append([losses.cpu(), network.voxel_backbone.levels[0][0].weight.grad.cpu()])
    torch.testing.assert_close(*results, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("head", ["center", "sparse"])
def test_unlabeled_class_gets_no_background_gradient(head):
    gradients = []
    for is_labeled in (True, False):
        network = tiny.network(CONFIGS[head]).train()
        batch = make_batch((True, is_labeled, True), label=-1)
        compute_losses(network, batch, make_recipe(CONFIGS[head]), False, np.random.default_rng(0))[0].backward()
        gradients.append(network.proposal_head.classify.bias.grad)
    assert gradients[0][1] > 0 == gradients[1][1]
    assert gradients[0][0] == gradients[1][0] > 0


def test_unsupervised_box_components_follow_the_prediction():
    label = torch.tensor([1, 2, 3, 4, 2, 1.5, 3.0]).expand(3, 7)
    predicted = torch.tensor([0, 0, 0, 5, 3, 2.5, 0.1]).expand(3, 7)
    boxes = complete_label_boxes(label, torch.tensor([Supervision.ALL, Supervision.AXIS, 0]), predicted)
    expected = [[1, 2, 3, 4, 2, 1.5, 3.0], [1, 2, 3, 5, 3, 2.5, 3.0 - np.pi], [1, 2, 3, 5, 3, 2.5, 0.1]]
    np.testing.assert_allclose(boxes, expected, atol=1e-6)


def test_stopped_run_resumes_exactly(tmp_path):
    recipe = make_recipe(steps=10, optimiser="muon", augmentation=Augmentation())
    dataset = make_dataset(*make_car_scan())
    *_, uninterrupted = Trainer(dataset, recipe, tmp_path / "whole", CPU).run_steps()
    directory = tmp_path / "parts"
    for step_count in range(1, 3):
        *_, history = Trainer(dataset, recipe, directory, CPU, saved_state=read_state(directory)).run_steps(0)
        assert len(history.losses) == step_count
    *_, resumed = Trainer(dataset, recipe, directory, CPU, saved_state=read_state(directory)).run_steps()
    np.testing.assert_allclose(resumed.losses, uninterrupted.losses, rtol=1e-4)
    with pytest.raises(ValueError, match="another learning_rate"):
        Trainer(dataset, replace(recipe, learning_rate=1), directory, CPU, saved_state=read_state(directory))


def test_non_finite_loss_keeps_the_last_state(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_INTERVAL_SECONDS", 0)
    steps = Trainer(make_dataset(*make_car_scan()), make_recipe(steps=10), tmp_path, CPU).run_steps()
    next(steps)
    saved = (tmp_path / "state.pt").read_bytes()
    monkeypatch.setattr(loop, "compute_losses", lambda *arguments: compute_losses(*arguments) * torch.nan)
    with pytest.raises(FloatingPointError, match=r"step 2: .* not finite"):
        next(steps)
    assert (tmp_path / "state.pt").read_bytes() == saved


def make_renamed_dataset(name):
    points, labels = make_car_scan()
    return make_dataset(points, LabeledBoxes(labels.boxes, np.array([name]), labels.scores))


def test_classes_and_anchors_come_from_the_labels():
    recipe, _ = fit_recipe(load_recipe("kitti"), make_renamed_dataset("Forklift"), [], None)
    (forklift,) = recipe.network.classes
    assert (forklift.name, forklift.size) == ("Forklift", pytest.approx(make_car_scan()[1].boxes[0, 3:6], abs=0.01))
    recipe, dataset = fit_recipe(load_recipe("kitti"), make_renamed_dataset("CAR"), [], None)
    assert (recipe.network.classes, dataset.get_class_names()) == (NetworkConfig().classes[:1], ["Car"])
    with pytest.raises(ValueError, match="--preset kitti"):
        fit_recipe(load_recipe("robot"), dataset, [], PVRCNN(tiny.PAPER))


def test_network_with_untrainable_settings_is_refused():
    network = PVRCNN(replace(tiny.PAPER, raw_intensity=True))
    with pytest.raises(ValueError, match="does not implement this network's raw_intensity"):
        fit_recipe(load_recipe("kitti"), make_renamed_dataset("Car"), [], network)


def test_dense_network_is_fine_tuned_on_windows():
    recipe, _ = fit_recipe(load_recipe("robot"), make_renamed_dataset("Car"), [], PVRCNN(tiny.ROBOT))
    assert (recipe.augmentation.window, recipe.augmentation.sector_points) == (19.2, None)


def test_fine_tuning_keeps_the_initial_classes():
    recipe, _ = fit_recipe(load_recipe("robot"), make_renamed_dataset("Cone"), [], PVRCNN(tiny.SPARSE))
    assert recipe.network.class_names == ("Car", "Pedestrian", "Cyclist", "Cone")


@pytest.mark.parametrize("head", CONFIGS)
def test_reordered_classes_give_the_same_detections(head):
    source = tiny.network(CONFIGS[head])
    target = PVRCNN(replace(source.config, classes=source.config.classes[::-1])).eval()
    copy_weights(source, target)
    expected, actual = (network(tiny.cloud(300)[None]).detections for network in (source, target))
    tiny.same_boxes(actual._replace(labels=2 - actual.labels), expected)


@pytest.mark.parametrize("preset", PRESETS)
def test_recipe_with_a_base_overrides_only_its_own_keys(tmp_path, preset):
    (tmp_path / "recipe.yaml").write_text(f"base: {preset}\naugmentation: {{noise: 0.5}}")
    base = load_recipe(preset)
    assert load_recipe(str(tmp_path / "recipe.yaml")) == replace(
        base, augmentation=replace(base.augmentation, noise=0.5)
    )


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
def test_muon_steps_equal_those_of_torch():
    shapes = ((48, 16), (16, 32), (200, 16), (100, 16))
    actual, expected = ([torch.nn.Parameter(torch.ones(shape)) for shape in shapes] for _ in range(2))
    reference = torch.optim.Muon(expected, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for seed, optimizer in itertools.product(range(2), (Muon(actual, 0.05, 0.9), reference)):
        torch.manual_seed(seed)
        for parameter in optimizer.param_groups[0]["params"]:
            parameter.grad = torch.randn_like(parameter)
        optimizer.param_groups[0]["lr"] = 0.1
        optimizer.step()
    for first, second in zip(actual, expected, strict=True):
        assert (first - second).norm() < 0.03 * (second - 1).norm()  # the reference iterates in bfloat16


def test_anchor_targets_follow_the_paper():
    anchors = torch.tensor([[x, 0, 0, 4, 2, 1, 0] for x in (0, 0.8, 1.2, 2, 22.0)])  # IoU 1, 0.67, 0.54, 0.33
    boxes = torch.tensor([[0, 0, 0, 2, 4, 1, 1.5], [25, 0, 0, 4, 2, 1, 0]])
    box_index, has_loss = match_anchors(anchors, boxes, ObjectClass("Car", (4, 2, 1), 0, 0.6, 0.45))
    assert (box_index.tolist(), has_loss.tolist()) == ([0, 0, -1, -1, 1], [True, True, False, True, True])


def test_balanced_rois_follow_the_paper(rng):
    iou = np.repeat([0.8, 0.3, 0.0], 100)
    assert np.unique(iou[draw_balanced_rois(iou, Recipe(), rng)], return_counts=True)[1].tolist() == [13, 51, 64]
    assert len(draw_balanced_rois(iou[:3], Recipe(), rng)) == 128
    assert select_false_proposals(np.array([0.8, 0.0, np.nan, 0.3, 0.05]), 3).tolist() == [1, 4, -1]
