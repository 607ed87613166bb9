"""`pvrcnn convert`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from pvrcnn_core.settings import StreamSettings

from .options import Columns, Overwrite, SensorPosition, TfNamespace, with_settings
from .terminal import exit_if_incomplete, print_message, show_progress


@with_settings(StreamSettings)
def convert_data(
    settings: StreamSettings,
    source: Annotated[
        Path, Argument(exists=True, metavar="SRC", help="A bag, point files, labelled data or a checkpoint")
    ],
    output: Annotated[Path, Argument(metavar="DST", help="A bag, a labelled directory, or a .safetensors file")],
    layout: Annotated[
        Literal["custom", "labelcloud", "cvat"] | None, Option("--format", help="Write a directory in this layout")
    ] = None,
    split: Annotated[str, Option(help="A list in the directory's ImageSets, or `all`")] = "all",
    truth: Annotated[str | None, Option(help="The bag's ground truth topic")] = None,
    every: Annotated[int, Option(min=1, help="Keep one cloud in this many")] = 1,
    overwrite: Overwrite = False,
    columns: Columns = None,
    sensor_position: SensorPosition = None,
    tf_namespace: TfNamespace = None,
) -> None:
    """Convert between bags and labelled directories, label point files, or make safetensors from a checkpoint."""
    from ..offline import run_conversion

    result = run_conversion(
        source,
        output,
        settings=settings,
        layout=layout,
        split=split,
        truth=truth,
        stride=every,
        columns=columns,
        sensor_position=sensor_position,
        tf_namespace=tf_namespace,
        overwrite=overwrite,
        show_progress=show_progress,
    )
    if result.sample_count:
        advice = ": correct those before training" if result.model_labeled_count else ""
        print_message(f"{result.sample_count} frames, {result.model_labeled_count} of them model-labelled{advice}")
    exit_if_incomplete(result.faults)
