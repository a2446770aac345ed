"""A batch: some thousands of input rows, as typed columns."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from binfit.arrays import BoolArray, FloatArray, IntArray


class RowBatch(NamedTuple):
    source: str  # the prefix of a location in a message: "votes.csv, line"
    lines: range | IntArray
    numbers: FloatArray  # one row for each numeric column; NaN is missing
    numeric_indices: Mapping[str, int]  # each numeric column's row
    codes: dict[str, IntArray]  # indices into the other columns' labels; 0 is an empty cell
    nullable_columns: frozenset[str]  # the columns that may hold NaN or code 0
    # A row's index is its line number plus `index_offset`, so it needs no array unless the lines were not consecutive.
    index_offset: int = -1
    explicit_indices: range | IntArray | None = None

    @property
    def row_count(self) -> int:
        return len(self.lines)

    def format_location(self, row: int) -> str:
        return f"{self.source} {self.lines[row]}"

    def get_line_numbers(self) -> IntArray:
        return _to_array(self.lines)

    def get_row_indices(self) -> IntArray:
        """Each row's 0-based index among the rows of all inputs. Blank lines are not rows."""
        if self.explicit_indices is not None:
            return _to_array(self.explicit_indices)
        return self.get_line_numbers() + self.index_offset

    def with_first_index(self, first_index: int) -> RowBatch:
        """The batch, as parsed, with its rows indexed consecutively from `first_index`."""
        if isinstance(self.lines, range):
            return self._replace(index_offset=first_index - self.lines.start)
        return self._replace(explicit_indices=range(first_index, first_index + self.row_count))

    def take_rows(self, rows: BoolArray | IntArray) -> RowBatch:
        indices = np.flatnonzero(rows) if rows.dtype == bool else rows
        return self._replace(
            lines=self.get_line_numbers()[indices],
            numbers=self.numbers.take(indices, axis=1),
            codes={name: codes.take(indices) for name, codes in self.codes.items()},
            explicit_indices=None if self.explicit_indices is None else self.get_row_indices()[indices],
        )


def _to_array(values: range | IntArray) -> IntArray:
    return np.arange(values.start, values.stop) if isinstance(values, range) else values


def assign_row_indices(batches: Iterable[RowBatch], first_index: int = 0) -> Iterator[RowBatch]:
    for batch in batches:
        yield batch.with_first_index(first_index)
        first_index += batch.row_count


def compact_codes(codes: IntArray, size: int) -> IntArray:
    """`codes`, which are below `size`, in the narrowest integer type."""
    return codes.astype(np.uint8 if size <= 256 else np.uint16 if size <= 65_536 else np.int32, copy=False)
