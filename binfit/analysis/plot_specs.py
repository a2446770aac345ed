"""Plot specifications, independent of the renderer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from binfit.arrays import FloatArray


class Layer(NamedTuple):
    """Marks of one kind: line, dashes, trace, points, cloud, band, bars, intervals, level, mark or outside."""

    kind: str
    x: FloatArray
    y: FloatArray
    low: FloatArray | None = None
    high: FloatArray | None = None
    label: str | None = None
    color_index: int | None = None  # into the palette; None is gray


class Panel(NamedTuple):
    title: str
    x_label: str
    y_label: str
    layers: Sequence[Layer]
    x_names: Sequence[str] = ()  # tick labels of the positions 0, 1, ...
    y_names: Sequence[str] = ()  # likewise, from the top
    x_scale: str = "linear"  # or log, or date


def extract_column(rows: Sequence[Struct], key: str) -> FloatArray:
    """The field `key` of each row, with NaN for None."""
    return np.array([getattr(row, key) for row in rows], float)
