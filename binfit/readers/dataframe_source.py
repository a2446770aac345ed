"""A polars DataFrame as a data source, and the conversion of other in-memory tables to one."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from binfit.errors import InputError, format_list, quote_text
from binfit.readers.decimals import CsvDialect
from binfit.readers.header import locate_columns
from binfit.readers.selection import ColumnSelection
from binfit.readers.source import DataSource, FrameChunk, Layout, RawChunk

_NAME = "the DataFrame"
_CHUNK_CELLS = 1 << 19
_CONVERSION_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, TypeError, ValueError, OverflowError)


class DataFrameSource(DataSource):
    column_types: Sequence[pl.DataType]

    def __init__(self, frame: pl.DataFrame, selection: ColumnSelection) -> None:
        self._frame = frame.clone()  # copies no data; the caller may go on to modify `frame`
        self._progress = 0.0
        self.column_types = frame.dtypes
        header = tuple(frame.columns)
        self.layout = Layout(_NAME, header, locate_columns(header, selection, _NAME), CsvDialect())

    def is_numeric_column(self, name: str, missing: Sequence[str], is_compared: bool) -> bool:
        index = self.layout.column_indices[name]
        if is_compared and self.column_types[index].is_integer():
            return not has_long_integers(self._frame.lazy(), index)
        return self.column_types[index].is_numeric()

    def get_factors(self) -> dict[str, Sequence[str]]:
        types = {name: self.column_types[index] for name, index in self.layout.column_indices.items()}
        return {
            name: dtype.categories.to_list() if isinstance(dtype, pl.Enum) else ()
            for name, dtype in types.items()
            if isinstance(dtype, pl.Enum | pl.Categorical)
        }

    def iter_chunks(self, every_column: bool = False) -> Iterator[RawChunk]:
        indices, chunk_size = plan_chunks(self.layout, self.column_types, every_column)
        frame = pl.DataFrame([self._frame.to_series(index).alias(str(index)) for index in indices])
        for start in range(0, frame.height, chunk_size):
            self._progress = start / frame.height
            yield FrameChunk(frame.slice(start, chunk_size), start + 1)

    def get_progress(self) -> float | None:
        return self._progress


def has_long_integers(frame: pl.LazyFrame, column_index: int) -> bool:
    """Whether a conversion to Float64 could merge distinct values of the column."""
    return bool(frame.select((pl.nth(column_index).cast(pl.Float64).abs() >= 2.0**53).any()).collect().item())


def plan_chunks(layout: Layout, column_types: Sequence[pl.DataType], every_column: bool) -> tuple[Sequence[int], int]:
    """The column indices to read, and the rows per chunk. Raises InputError for an unsupported selected column."""
    for name, index in layout.column_indices.items():
        if not is_scalar_type(column_types[index]):
            raise InputError(f"{layout.name}: column {quote_text(name)} holds neither numbers nor labels.", "cell")
    indices = range(len(column_types)) if every_column else sorted(set(layout.column_indices.values()))
    return indices, min(1 << 16, max(2_048, _CHUNK_CELLS // max(1, len(indices))))


def is_scalar_type(dtype: pl.DataType) -> bool:
    """Whether polars can cast values of `dtype` to text."""
    return not (dtype.is_nested() or dtype in (pl.Binary, pl.Duration, pl.Object))


def convert_to_dataframe(data: object) -> pl.DataFrame:
    """Convert a polars DataFrame or LazyFrame, a pandas DataFrame, an Arrow stream, or a mapping of columns.

    `data` is not modified, and a pandas index is ignored. Raises InputError of kind "data".
    """
    try:
        if isinstance(data, pl.DataFrame):
            return data
        if isinstance(data, pl.LazyFrame):
            return data.collect()
        if isinstance(data, Mapping) or _is_pandas_instance(data, "DataFrame"):
            return _convert_columns(data)
        if hasattr(data, "__arrow_c_stream__"):
            return pl.DataFrame(data)
    except (*_CONVERSION_ERRORS, OSError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot convert <option:data> to a DataFrame: {reason}.", "data") from error
    raise InputError(
        "<option:data> must be a path, a list of paths, a polars or pandas DataFrame, an Arrow stream or a mapping "
        f"of columns, not {type(data).__name__}.",
        "data",
    )


def _is_pandas_instance(value: object, *class_names: str) -> bool:
    """pandas is not a dependency. If it has not been imported, `value` cannot be one of its objects."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, name) for name in class_names))


def _convert_columns(data: Any) -> pl.DataFrame:
    columns = [_convert_column(str(name), values).alias(str(name)) for name, values in data.items()]
    if duplicates := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        raise ValueError(f"more than one column is called {format_list(map(quote_text, duplicates))}")
    for column in columns:
        if len(column) != len(columns[0]):
            raise ValueError(f"column {quote_text(column.name)} has length {len(column)}, expected {len(columns[0])}")
    return pl.DataFrame(columns)


def _convert_column(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if _is_pandas_instance(values, "Series", "Index", "Categorical"):
        return _convert_pandas_series(name, sys.modules["pandas"].Series(values, copy=False))
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return pl.Series(values)
    if isinstance(values, Sequence) and not isinstance(values, (str, bytes)):
        return _convert_objects(list(values))
    if (array := np.asarray(values)).ndim != 1:
        raise ValueError(f"column {quote_text(name)} must be a list or a one-dimensional array")
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] not in ("ms", "us", "ns"):
        array = array.astype("M8[D]" if array.dtype == "M8[D]" else f"{array.dtype.kind}8[us]")
    if array.dtype.kind in "biufmM":
        series = pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))
    else:
        series = _convert_objects((array.astype(str) if array.dtype.kind == "S" else array).tolist())
    is_masked = getattr(values, "mask", np.False_)
    return _set_nulls(series, is_masked) if isinstance(is_masked, np.ndarray) else series


def _convert_pandas_series(name: str, values: Any) -> pl.Series:
    """Unlike pl.from_pandas, this needs no pyarrow, and accepts object columns of mixed types."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        return _convert_column(name, values.to_numpy())
    if getattr(dtype, "storage", None) == "pyarrow":
        return pl.Series(values.array.__arrow_array__())
    if dtype.name == "category":
        categories, codes = _convert_column(name, dtype.categories), values.cat.codes.to_numpy()
        if categories.dtype != pl.Boolean and is_scalar_type(categories.dtype):
            labels = categories.cast(pl.String)
            categories = labels.cast(pl.Enum(labels.unique(maintain_order=True)))
        return categories.gather(_set_nulls(pl.Series(codes), codes < 0))
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        filled = values.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _set_nulls(pl.Series(filled), values.isna().to_numpy())
    if time_zone := getattr(dtype, "tz", None):
        utc_times = _convert_column(name, values.dt.tz_convert(None)).dt.replace_time_zone("UTC")
        with suppress(*_CONVERSION_ERRORS):
            return utc_times.dt.convert_time_zone(str(time_zone))
        values = values.map(lambda time: time.isoformat(), na_action="ignore")  # a zone that polars cannot name
    return _convert_objects(values.tolist())


def _convert_objects(cells: list[Any]) -> pl.Series:
    """None, NaN, NA and NaT become null. Cells without a common type become text, as in a CSV file."""
    if not set(map(type, cells)) <= {str, type(None)}:
        cells = [_normalize_cell(cell) for cell in cells]
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types == {int, float}:
        return pl.Series(cells, dtype=pl.Float64, strict=False)
    if len(cell_types) <= 1:
        with suppress(*_CONVERSION_ERRORS):
            if (series := pl.Series(cells)).dtype != pl.Object:
                return series
    return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)


def _normalize_cell(cell: Any) -> Any:
    if isinstance(cell, np.generic):
        cell = cell.astype("M8[us]").item() if isinstance(cell, np.datetime64) else cell.item()
    is_missing = cell != cell if isinstance(cell, float) else type(cell).__name__ in ("NAType", "NaTType")
    return None if is_missing else cell


def _set_nulls(series: pl.Series, is_null: np.ndarray) -> pl.Series:
    return pl.select(pl.when(pl.Series(~is_null)).then(series)).to_series() if is_null.any() else series
