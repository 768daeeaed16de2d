"""Aliases of the array types in public signatures. Docstrings state the shapes."""

import numpy as np
from numpy.typing import NDArray

type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type Int64Array = NDArray[np.int64]
type Int16Array = NDArray[np.int16]
type BoolArray = NDArray[np.bool_]
