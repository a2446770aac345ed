"""A batch's columns as typed values, with optional overrides."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from binfit.arrays import BoolArray, FloatArray, IntArray
from binfit.readers.batch import RowBatch
from binfit.readers.columns import Column, Labels, Schema, format_date_label, format_number_label

_LOGICAL_LABELS = Labels(["false", "true", None], np.array([0.0, 1.0, np.nan]))


class Numbers(NamedTuple):
    values: FloatArray  # NaN is missing; a basis has one row for each of its columns
    kind: str = "number"  # or logical, or date
    slope: FloatArray | None = None  # the derivative with respect to the effect's variable
    utc_offset: FloatArray | None = None  # in days, of times that were written with a zone

    @property
    def local_values(self) -> FloatArray:
        """Times in their original time zone, rounded to the millisecond."""
        return self.values if self.utc_offset is None else np.round((self.values + self.utc_offset) * 864e5) / 864e5


class Categories(NamedTuple):
    codes: IntArray
    labels: Labels


type Value = Numbers | Categories
type Scalar = float | str


class Frame(NamedTuple):
    batch: RowBatch
    schema: Schema
    overrides: Mapping[str, Value] = {}

    @property
    def row_count(self) -> int:
        return self.batch.row_count

    def get_stored_value(self, name: str) -> Value:
        """The column `name`, as Categories if it was read as labels."""
        if name in self.overrides:
            return self.overrides[name]
        column = self.schema[name]
        if column.labels is None:
            return Numbers(self.batch.numbers[self.batch.numeric_indices[name]])
        return Categories(self.batch.codes[name], column.labels)

    def get_value(self, name: str) -> Value:
        """The column `name`, as Categories only if it is text."""
        value = self.get_stored_value(name)
        if isinstance(value, Categories) and value.labels.values is not None:
            offsets = value.labels.utc_offsets
            utc_offset = None if offsets is None else offsets.take(value.codes)
            return Numbers(value.labels.values.take(value.codes), self.schema[name].kind, None, utc_offset)
        return value

    def is_nullable(self, name: str) -> bool:
        labels = self.schema[name].labels
        return name in self.batch.nullable_columns or (labels is not None and bool(labels.missing[1:].any()))

    def with_values(self, overrides: Mapping[str, Value]) -> Frame:
        return self._replace(overrides={**self.overrides, **overrides})

    def with_constants(self, constants: Mapping[str, Scalar]) -> Frame:
        """A copy in which each variable in `settings` has its given value in every row."""
        indices = np.zeros(self.row_count, np.intp)
        return self.with_values(
            {name: _take_values(self.schema[name].kind, [value], indices) for name, value in constants.items()}
        )

    def take_rows(self, rows: BoolArray | IntArray) -> Frame:
        overrides: dict[str, Value] = {
            name: Categories(value.codes[rows], value.labels)
            if isinstance(value, Categories)
            else Numbers(value.values[rows], value.kind)
            for name, value in self.overrides.items()
        }
        return Frame(self.batch.take_rows(rows), self.schema, overrides)


def make_empty_frame(row_count: int, schema: Schema) -> Frame:
    return Frame(RowBatch("row", range(1, row_count + 1), np.empty((0, row_count)), {}, {}, frozenset()), schema)


def make_grid_frame(kinds: Mapping[str, str], axes: Mapping[str, Sequence[Scalar]]) -> Frame:
    """Every combination of the axes' values; the last varies fastest."""
    sizes = [len(values) for values in axes.values()]
    index = np.arange(int(np.prod(sizes)))
    overrides = {
        name: _take_values(kinds[name], values, index // int(np.prod(sizes[axis + 1 :])) % len(values))
        for axis, (name, values) in enumerate(axes.items())
    }
    return make_empty_frame(len(index), {name: Column(kind) for name, kind in kinds.items()}).with_values(overrides)


def _take_values(kind: str, choices: Sequence[Scalar], index: IntArray) -> Value:
    if not isinstance(choices[0], str):
        return Numbers(np.array(choices, float)[index], kind)
    texts = list(map(str, choices))
    values = None if kind == "text" else np.array([parse_label(kind, text) for text in texts])
    return Categories(index, Labels(texts, values))


def parse_label(kind: str, label: str) -> float:
    """Raises ValueError if the label is not of this kind."""
    if kind == "date":
        return float((np.datetime64(label, "s") - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
    return float(("false", "true").index(label.lower())) if kind == "logical" else float(label)


def format_label(kind: str, value: Scalar) -> str:
    if isinstance(value, str):
        return value
    return (
        format_date_label(value)
        if kind == "date"
        else str(bool(value)).lower()
        if kind == "logical"
        else format_number_label(value)
    )


def is_missing(value: Value) -> BoolArray:
    if isinstance(value, Categories):
        return np.asarray(value.labels.missing.take(value.codes))
    return np.isnan(value.values) if value.values.ndim == 1 else np.asarray(np.isnan(value.values).any(axis=0))


def as_categories(value: Value) -> Categories:
    if isinstance(value, Categories):
        return value
    if value.kind == "logical":
        return Categories(np.nan_to_num(value.values, nan=2).astype(np.uint8), _LOGICAL_LABELS)
    distinct, codes = np.unique(value.values, return_inverse=True)
    texts = [format_label(value.kind, number) if np.isfinite(number) else None for number in distinct.tolist()]
    return Categories(codes, Labels(texts, distinct))
