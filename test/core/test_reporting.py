"""Text tables and the HTML report."""

import numpy as np
import pytest

from pvrcnn_core.evaluation.matching import EvaluationSample
from pvrcnn_core.evaluation.metrics import Evaluation
from pvrcnn_core.evaluation.tracking import TrackedBoxes, TrackingSample, evaluate_tracking
from pvrcnn_core.geometry.labels import LabeledBoxes
from pvrcnn_core.reporting.html_report import render_report
from pvrcnn_core.reporting.plots import draw_birds_eye_view
from pvrcnn_core.reporting.tables import build_summary_tables, format_warnings
from pvrcnn_core.reporting.text import escape_control_characters

MARKUP_NAME = '"><script>$\\x{${{ 7 * 7 }}\x1b</script>'


def make_objects(x_positions, class_name):
    boxes = np.array([[x, 0, 0, 4, 2, 1.5, 0] for x in x_positions])
    return LabeledBoxes(boxes, np.full(len(boxes), class_name), np.ones(len(boxes), np.float32))


def evaluate_named_sample(name):
    """Return the evaluation, summary and sequence of one match, one miss and one false positive, all called `name`."""
    labels = make_objects([5, 15], name)
    detections = make_objects([5, 30], name)
    ids = np.array([name, "$\\x{$"])
    sequence = [TrackingSample(name, 0, TrackedBoxes(labels, ids), TrackedBoxes(detections, ids))]
    evaluation = Evaluation([EvaluationSample(name, labels, detections)], {name: 0.5})
    return evaluation, evaluation.compute_summary() | {"tracking": evaluate_tracking([sequence], [name])}, sequence


@pytest.mark.parametrize("character", ["\x1b", "\x07", "\r", "\n", "\x7f", "\x9b", "\u202e", "\udcff"])
def test_control_character_in_a_name_is_escaped_in_tables_and_warnings(character):
    name = f"Car{character}[2J"
    _, summary, _ = evaluate_named_sample(name)
    summary |= {"counts": {name: 2}, "unknown_labels": {name: 1}, "unknown_detections": {name: 1}, "faults": [name]}
    texts = [table.rows[1][0] for table in build_summary_tables(summary)] + format_warnings(summary)
    assert len(texts) == 9
    assert all(text.isprintable() and ascii(name)[1:-1] in text for text in texts)


def test_non_ascii_names_and_backslashes_are_not_escaped():
    name = "Fußgänger 行人 a\u200cb C:\\data"
    assert escape_control_characters(name) == name


def test_tracking_summary_gives_tracking_and_velocity_tables():
    tables = dict(build_summary_tables(evaluate_named_sample("Car")[1]))
    row = dict(zip(*tables["Tracking"], strict=True))
    assert (row["class"], row["HOTA"], row["MOTA"], row["id switches"]) == ("Car", "57.74", "0", "0")
    assert tables["Velocity error (m/s)"][1] == ["Car", "-", "-", "-"]


def test_large_count_is_printed_in_full():
    [table] = build_summary_tables({"frames": 10, "counts": {"Car": 1_234_567}})
    assert table.rows[1][1] == "1234567"


@pytest.mark.parametrize(("has_labels", "image_count"), [(True, 4), (False, 3)])
def test_markup_in_names_stays_text_in_the_report(has_labels, image_count):
    evaluation, summary, sequence = evaluate_named_sample(MARKUP_NAME)
    results = evaluation if has_labels else {MARKUP_NAME: make_objects([5], MARKUP_NAME)}
    title = MARKUP_NAME + "\udcff"  # a file name that is not UTF-8
    page = render_report(title, summary | {"faults": [MARKUP_NAME]}, results, [0.1], lambda _: {}, [sequence])
    assert "<script" not in page
    assert "<h1>&#34;&gt;&lt;script&gt;$\\x{${{ 7 * 7 }}\\x1b&lt;/script&gt;\\udcff</h1>" in page
    assert page.replace("\n", "").isprintable()
    assert page.count('src="data:image/png') == image_count
    assert ("1 missed, 1 false" in page) == has_labels


def test_sequence_without_tracks_or_labels_is_plotted():
    sequence = [TrackingSample("first", 0, TrackedBoxes.make_empty(), TrackedBoxes.make_empty())]
    page = render_report("empty", {}, {}, [], lambda _: {}, [[], sequence])
    assert "<figcaption>first to first</figcaption>" in page


def test_only_moving_box_gets_an_arrow_to_its_position_after_one_second():
    velocities = np.array([(0, 0, 0), (0, 3, 0), (np.nan, np.nan, np.nan)])
    figure = draw_birds_eye_view(np.zeros((0, 4)), make_objects([5, 15, 25], "Car"), velocities=velocities)
    [arrow] = figure.axes[0].patches
    np.testing.assert_allclose(arrow.get_xy()[0], (15, 3))
