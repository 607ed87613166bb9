"""`pvrcnn bench`."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pvrcnn_core.settings import Settings

from .options import AsJson, Columns, with_settings
from .terminal import print_result, print_tables

_MAX_SCAN_COUNT = 20
_SIMULATED_SCAN_COUNT = 3


def _print_benchmark(result: dict[str, Any], point_kind: str) -> None:
    baseline = f"stock way ({result['baseline']['sparse_backend']} sparse convolution)"
    stages = result["stages"] | {"all": result["total"], baseline: result["baseline"]}
    stage_rows = [
        [name, f"{row['median_ms']:.1f}", f"{row['p99_ms']:.1f}", " x ".join(map(str, row.get("shape", ())))]
        for name, row in stages.items()
    ]
    title = f"{result['mean_points']} {point_kind} on {result['device']}, {result['threads']} threads"
    neighbor_rows = [[name, str(mean)] for name, mean in result["mean_neighbours"].items()]
    print_tables([(title, [["stage", "median ms", "p99 ms", "output"], *stage_rows])])
    print_tables([("Neighbours", [["ball", "mean"], *neighbor_rows])])
    print_result(f"{result['speedup']} times as fast as the stock way. Peak memory {result['peak_memory_mb']} MB.")
    print_result(f"{result['boxes_agreeing']} of {result['boxes']} boxes agree with the stock way's.")


@with_settings(Settings)
def benchmark_detector(
    settings: Settings,
    scans: Annotated[
        list[Path] | None, Argument(exists=True, help="Point files or directories; simulated scans if none")
    ] = None,
    runs: Annotated[int, Option(min=1, help="Timed runs of each scan")] = 10,
    columns: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Time the detector by stage, beside the same network run the stock way."""
    from pvrcnn_core.benchmark.latency import run_benchmark
    from pvrcnn_core.detector import Detector
    from pvrcnn_core.simulation.lidar import HDL64
    from pvrcnn_core.simulation.street import Street

    from ..offline.inputs import PointFileReader, find_point_files

    files = [file for path in scans or () for file in find_point_files(path).values()]
    if files:
        clouds = [
            PointFileReader(columns).read_file(file).to_array()
            for file in files[:: math.ceil(len(files) / _MAX_SCAN_COUNT)]
        ]
    else:
        clouds = [Street(seed).sample_points(HDL64) for seed in range(_SIMULATED_SCAN_COUNT)]
    result = run_benchmark(Detector(**settings.get_values(Settings)), clouds, runs)
    if as_json:
        print_result(json.dumps(result))
    else:
        _print_benchmark(result, "points" if files else "simulated points")
