"""`pvrcnn demo`."""

import itertools
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from .options import Overwrite
from .terminal import print_result

_PICTURE_DPI = 110


def run_demo_command(
    output: Annotated[Path | None, Option("--output", "-o", help="The picture; a new demo.png if not given")] = None,
    frames: Annotated[int, Option(min=1, help="Clouds to detect in")] = 12,
    overwrite: Overwrite = False,
) -> None:
    """Run the real node on a simulated street, print its detections and draw them."""
    from pvrcnn_core.geometry.labels import LabeledBoxes
    from pvrcnn_core.reporting.plots import draw_birds_eye_view
    from pvrcnn_core.utils.outputs import write_output

    try:
        from ..node.demo import run_demo
    except ImportError as error:
        raise ImportError(f"the demo needs ROS 2: source it, or run `make demo` in a clone ({error})") from error

    default_paths = (Path("demo.png" if number == 1 else f"demo-{number}.png") for number in itertools.count(1))
    output = output or next(path for path in default_paths if overwrite or not path.exists())
    with write_output(output, [], overwrite) as temporary_path, closing(run_demo(frames)) as results:
        for number, step in enumerate(results, 1):
            counts = ", ".join(f"{count} {name}" for name, count in sorted(Counter(step.detections.classes).items()))
            print_result(f"cloud {number:2}: {len(step.points)} points -> {counts or 'nothing'}")
        boxes = LabeledBoxes.from_detections(step.detections)
        draw_birds_eye_view(step.points, boxes, velocities=step.velocities).savefig(temporary_path, dpi=_PICTURE_DPI)
    print_result(f"Saved {output}")
