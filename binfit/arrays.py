"""Array type aliases."""

from typing import Any

from numpy.typing import NDArray

type FloatArray = NDArray[Any]
type IntArray = NDArray[Any]
type BoolArray = NDArray[Any]
