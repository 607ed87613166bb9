"""Type aliases."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Triple = tuple[int, int, int]
Vector = tuple[float, float, float]
