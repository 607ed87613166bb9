"""`pvrcnn eval`."""

import json
import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pvrcnn_core.settings import StreamSettings

from .options import AsJson, Overwrite, Report, TfNamespace, with_settings
from .terminal import is_first_process, print_message, print_result, print_tables, show_progress


@with_settings(StreamSettings)
def evaluate_detections(
    settings: StreamSettings,
    data: Annotated[
        Path, Argument(exists=True, help="A labelled directory, label files, a bag, or a directory of bags")
    ],
    detections: Annotated[
        str | None, Option(help="Score these and not the model: a directory, a .jsonl, a bag or a topic")
    ] = None,
    truth: Annotated[str | None, Option(help="A bag's ground truth: a topic or a label directory")] = None,
    split: Annotated[str, Option(help="A list in ImageSets, or `all`")] = "val",
    iou: Annotated[float, Option(min=0.01, max=1, help="Minimum 3D IoU of a true positive")] = 0.5,
    distance: Annotated[float, Option(min=0.01, help="Maximum center distance of a true positive, in meters")] = 1.0,
    max_range: Annotated[float, Option(min=0, help="Score only within this many meters")] = math.inf,
    min_ap: Annotated[
        float | None, Option(min=0, max=100, help="Exit with 1 if the mean AP by IoU, in percent, is lower")
    ] = None,
    label_check: Annotated[bool, Option(help="Refuse labels that do not fit their points")] = True,
    as_json: AsJson = False,
    report: Report = None,
    overwrite: Overwrite = False,
    tf_namespace: TfNamespace = None,
) -> None:
    """Score the model, or saved detections, against labels."""
    if min_ap is not None and 0 < min_ap < 1:
        raise ValueError(f"--min-ap is in percent: write {100 * min_ap:g}, not {min_ap:g}")
    from pvrcnn_core.reporting.tables import build_summary_tables

    from ..offline import run_evaluation

    result = run_evaluation(
        data,
        detections,
        settings=settings,
        truth=truth,
        split=split,
        iou=iou,
        distance=distance,
        max_range=max_range,
        check_labels=label_check,
        tf_namespace=tf_namespace,
        report=report,
        overwrite=overwrite,
        show_progress=show_progress,
    )
    if not is_first_process():
        return
    if as_json:
        print_result(json.dumps(result.summary))
    else:
        print_tables(build_summary_tables(result.summary))
    for warning in result.warnings:
        print_message(warning)
    is_below_min_ap = min_ap is not None and not result.mean_ap_with_misses >= min_ap
    if is_below_min_ap:
        misses = f" with {result.unanswered_count} unanswered frames as misses" if result.unanswered_count else ""
        print_message(f"The mean AP{misses}, {result.mean_ap_with_misses:.2f}, is under --min-ap {min_ap:g}")
    raise Exit(int(is_below_min_ap or bool(result.faults)))
