"""`pvrcnn detect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from pvrcnn_core.settings import StreamSettings

from .options import INPUT_PANEL, AsJson, Columns, Overwrite, Report, SensorPosition, TfNamespace, with_settings
from .terminal import exit_if_incomplete, is_first_process, print_result, print_tables, show_progress

if TYPE_CHECKING:
    from ..offline import SampleResult


def _build_boxes_table(sample: "SampleResult") -> tuple[str, list[list[str]]]:
    detections = sample.detections
    values = zip(detections.classes.tolist(), detections.scores.tolist(), detections.boxes.tolist(), strict=True)
    rows = [[name, *(f"{value:.2f}" for value in (score, *box))] for name, score, box in values]
    return f"{sample.name}: {len(rows)} objects", [["class", "score", "x", "y", "z", "l", "w", "h", "yaw"], *rows]


@with_settings(StreamSettings)
def detect_objects(
    settings: StreamSettings,
    source: Annotated[Path, Argument(exists=True, metavar="INPUT", help="A point file, a bag, or a directory")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PATH", help="A bag, .jsonl, .png or directory")
    ] = None,
    as_json: AsJson = False,
    report: Report = None,
    overwrite: Overwrite = False,
    output_format: Annotated[
        Literal["auto", "bag", "jsonl", "kitti", "labels", "png"],
        Option("--format", help="`auto` follows the output's name and the input", rich_help_panel=INPUT_PANEL),
    ] = "auto",
    with_input: Annotated[
        bool, Option("--with-input", help="Copy the input's topics into the output bag", rich_help_panel=INPUT_PANEL)
    ] = False,
    calib: Annotated[
        Path | None, Option(exists=True, help="KITTI calibration, for --format kitti", rich_help_panel=INPUT_PANEL)
    ] = None,
    columns: Columns = None,
    sensor_position: SensorPosition = None,
    tf_namespace: TfNamespace = None,
) -> None:
    """Detect objects in point files or bags."""
    from pvrcnn_core.reporting.tables import build_summary_tables

    from ..offline import run_detection

    result = run_detection(
        source,
        output,
        settings=settings,
        output_format=output_format,
        report=report,
        with_input=with_input,
        calibration=calib,
        columns=columns,
        sensor_position=sensor_position,
        tf_namespace=tf_namespace,
        overwrite=overwrite,
        handle_sample=lambda sample: print_result(sample.to_json()) if as_json else None,
        show_progress=show_progress,
    )
    if not is_first_process():
        return
    if not as_json:
        is_single = len(result.samples) == 1
        print_tables(
            [_build_boxes_table(*result.samples)] if is_single else build_summary_tables(result.build_summary())
        )
    exit_if_incomplete(result.faults)
