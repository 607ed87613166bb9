"""`pvrcnn detect`, `eval` and `convert` as Python functions. None of them needs a ROS installation."""

from .conversion import ConversionResult, run_conversion
from .detection import DetectionResult, run_detection
from .evaluation import EvaluationResult, run_evaluation
from .sample_results import SampleResult

__all__ = [
    "ConversionResult",
    "DetectionResult",
    "EvaluationResult",
    "SampleResult",
    "run_conversion",
    "run_detection",
    "run_evaluation",
]
