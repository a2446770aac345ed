"""An absorbed factor: the groups that have an estimated effect."""

import numpy as np
from msgspec import Struct

from binfit.arrays import IntArray
from binfit.design.frame import Frame
from binfit.design.groups import Grouping, encode_crossed_groups
from binfit.formula.terms import format_term


class AbsorbedFactor(Struct, frozen=True):
    groupings: tuple[Grouping, ...]  # several, if the factor crosses columns
    keys: IntArray  # the crossed codes that have an effect, ascending
    components: IntArray | None = None  # of a disconnected panel: each group's connected component

    @property
    def label(self) -> str:
        return format_term(tuple(grouping.node for grouping in self.groupings), "^")

    def encode_groups(self, frame: Frame) -> IntArray:
        """Each row's index in `keys`, or len(keys) if its group has no effect."""
        row_keys = encode_crossed_groups(self.groupings, frame)
        if self.keys[-1] < 8 * frame.row_count:
            lookup = np.full(self.keys[-1] + 2, len(self.keys))
            lookup[self.keys] = np.arange(len(self.keys))
            return lookup.take(row_keys, mode="clip")
        indices = np.searchsorted(self.keys, row_keys)
        return np.where(self.keys.take(indices, mode="clip") == row_keys, indices, len(self.keys))
