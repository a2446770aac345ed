"""Input rows with their predictions, batch by batch, as CSV, JSON or a DataFrame."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import IO, Any, NamedTuple

import polars as pl
from polars.io.plugins import register_io_source

from binfit.arrays import BoolArray, FloatArray
from binfit.errors import InputError, quote_text
from binfit.readers.batch_parser import read_cells
from binfit.readers.csv_scanner import CsvRows
from binfit.readers.dataframe_source import is_scalar_type
from binfit.readers.dataset import Dataset
from binfit.readers.source import Layout
from binfit.readers.table import StreamedBatch
from binfit.report.exports import escape_spreadsheet_formula, to_json
from binfit.report.page import Page, Table, format_number, format_plain


class PredictionWriter(NamedTuple):
    """Which input columns are copied to the output, and the output's format."""

    layout: Layout
    column_indices: Sequence[int]  # in the first input
    header: bytes | None  # the raw header line, if input rows are copied verbatim
    added_names: Sequence[str]
    format: str
    separator: str

    @property
    def names(self) -> list[str]:
        """The copied columns' names, made unique as JSON and Parquet require."""
        names: dict[str, None] = {}
        for index in self.column_indices:
            name = self.layout.header[index]
            names[name if name and name not in names else f"{name or 'column'}_{index + 1}"] = None
        return list(names)

    def find_column_types(self, dataset: Dataset) -> dict[str, pl.DataType]:
        """For several inputs, each copied column's supertype. Later pipes cannot be inspected in advance."""
        if len(dataset.inputs) == 1 or self.format != "parquet":
            return {}
        types: dict[str, list[pl.DataType]] = {name: [] for name in self.names}
        for source in dataset.iter_inspectable_sources():
            numeric = {source.layout.column_indices[name] for name in dataset.plan.numeric}
            for name, index in zip(self.names, self._locate_columns(source.layout.header)):
                if index >= 0:
                    parsed_type = pl.Float64() if index in numeric else pl.String()
                    types[name].append(source.column_types[index] if source.column_types else parsed_type)
        return {name: _find_supertype(name, candidates) for name, candidates in types.items()}

    def _locate_columns(self, cells: tuple[str, ...]) -> list[int]:
        """The copied columns' indices in another input's header, or -1."""
        if cells == self.layout.header:
            return list(self.column_indices)
        folded = [cell.casefold() for cell in cells]
        names = (self.layout.header[index].casefold() for index in self.column_indices)
        return [folded.index(name) if name in folded else -1 for name in names]

    def encode_header(self) -> bytes:
        separator = self.separator
        input_names = [] if self.header is not None else [self.layout.header[index] for index in self.column_indices]
        text = io.StringIO()
        csv.writer(text, delimiter=separator, lineterminator="\n").writerow(
            [*input_names, *map(escape_spreadsheet_formula, self.added_names)]
        )
        return (b"" if self.header is None else self.header + separator.encode()) + text.getvalue().encode()

    def encode_batch(
        self, streamed: StreamedBatch, is_selected: BoolArray | None, columns: Mapping[str, FloatArray]
    ) -> bytes | pl.DataFrame:
        """Bytes for CSV and JSON, and otherwise a DataFrame. For "parquet", typed inputs keep their column types."""
        layout, raw = streamed.layout, streamed.raw
        has_same_layout = layout.header == self.layout.header and layout.dialect.separator == self.separator
        is_verbatim = self.format == "csv" and self.header is not None and has_same_layout and isinstance(raw, CsvRows)
        copied = (
            _extract_raw_lines(raw) if is_verbatim and isinstance(raw, CsvRows) else self._extract_columns(streamed)
        )
        added = build_prediction_frame(columns, self.added_names)
        frame = pl.DataFrame(
            [*(copied if is_selected is None or not copied.width else copied.filter(is_selected)), *added]
        )
        if self.format != "csv":
            return encode_json_rows(frame) if self.format == "json" else frame
        decimal_comma = self.layout.dialect.expected_decimal == "," and self.separator != ","
        return _encode_csv(
            frame,
            include_header=False,
            separator=self.separator,
            decimal_comma=decimal_comma,
            quote_style="never" if is_verbatim else "necessary",
        )

    def _extract_columns(self, streamed: StreamedBatch) -> pl.DataFrame:
        layout, batch, frame = streamed.layout, streamed.batch, streamed.raw
        indices, parsed = self._locate_columns(layout.header), {}
        if isinstance(frame, CsvRows):
            if self.format == "parquet":  # Parquet is typed, so the columns that the model parsed stay numbers
                parsed = {
                    layout.column_indices[name]: batch.numbers[row] for name, row in batch.numeric_indices.items()
                }
            types = {index: pl.String for index in indices if index >= 0 and index not in parsed}
            frame = read_cells(frame, layout.dialect.separator, len(layout.header), types)

        def extract_column(index: int) -> pl.Series:
            if index in parsed:
                return pl.Series(parsed[index], nan_to_null=True)
            if index < 0:
                return pl.Series([None] * batch.row_count, dtype=pl.String)
            series = frame.get_column(str(index))
            if self.format == "parquet" or is_scalar_type(series.dtype):
                return series
            return pl.Series([format_plain(cell) for cell in series.to_list()], dtype=pl.String)

        return pl.DataFrame([extract_column(index).alias(name) for index, name in zip(indices, self.names)])


def _find_supertype(name: str, types: Sequence[pl.DataType]) -> pl.DataType:
    """Types of different kinds become text: polars would turn a date into its day number."""
    kinds = {"number" if dtype.is_numeric() else dtype.base_type() for dtype in types if dtype != pl.Null}
    with suppress(pl.exceptions.PolarsError):
        if len(kinds) <= 1:
            return pl.concat([pl.DataFrame(schema={name: dtype}) for dtype in types], how="vertical_relaxed").dtypes[0]
    return pl.String()


def _extract_raw_lines(rows: CsvRows) -> pl.DataFrame:
    """Each row verbatim, without its line end."""
    lines = pl.read_lines(rows.data).slice(1).to_series()
    if len(lines) != len(rows.lines):  # some cells hold line breaks
        raw_lines = [rows.data[start + 1 : end].removesuffix(b"\r") for start, end in pairwise(rows.ends.tolist())]
        lines = pl.Series(raw_lines, dtype=pl.Binary).cast(pl.String)
    return lines.alias("\0").to_frame()


def build_prediction_frame(columns: Mapping[str, FloatArray], names: Sequence[str]) -> pl.DataFrame:
    converted = (pl.Series(name, values, nan_to_null=True) for name, values in zip(names, columns.values()))
    return pl.DataFrame([series.cast(pl.Int8) if key == "class" else series for key, series in zip(columns, converted)])


def _encode_csv(frame: pl.DataFrame, **options: Any) -> bytes:
    text = io.BytesIO()
    frame.write_csv(text, **options)
    return text.getvalue()


def encode_created_csv(frame: pl.DataFrame, separator: str) -> bytes:
    """CSV with spreadsheet formulas escaped: for generated cells, not those copied from the input."""
    escaped = (
        series.replace({text: escape_spreadsheet_formula(text) for text in series.unique()})
        if series.dtype == pl.String
        else series
        for series in frame
    )
    return _encode_csv(
        pl.DataFrame([series.alias(escape_spreadsheet_formula(series.name)) for series in escaped]), separator=separator
    )


def encode_json_rows(frame: pl.DataFrame) -> bytes:
    text = io.BytesIO()
    frame.write_ndjson(text)
    return text.getvalue()[:-1].replace(b"\n", b",\n    ")


def write_json(
    file: IO[bytes], preamble: str, chunks: Iterator[bytes], get_messages: Callable[[], dict[str, Any]]
) -> None:
    """`preamble` is the start of the document, as JSON. The messages are known only after the last row."""
    prefix = preamble.rstrip()[:-1].rstrip().encode() + b',\n  "predictions": ['
    delimiter = b"\n    "
    for streamed in filter(None, chunks):
        file.writelines((prefix, delimiter, streamed))
        prefix, delimiter = b"", b",\n    "
    file.write(prefix + b"\n  ]," + to_json(get_messages())[1:].encode(errors="replace"))


def _cast_losslessly(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    for column in frame:
        if column.dtype != (dtype := schema[column.name]):
            is_lossless = False
            with suppress(pl.exceptions.PolarsError):
                cast = column.cast(dtype)
                is_lossless = dtype == pl.String or cast.cast(column.dtype).equals(column)
            if not is_lossless:
                raise InputError(
                    f"Column {quote_text(column.name)} is {column.dtype} in one input, and {dtype} cannot hold its "
                    "values. Write CSV, give the inputs one type, or exclude the column with <option:keep>.",
                    "column_type",
                )
            frame = frame.with_columns(cast)
    return frame


def concatenate_frames(frames: Sequence[pl.DataFrame], column_types: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """`column_types` overrides the first frame's types."""
    schema = pl.Schema({**frames[0].schema, **column_types})
    return pl.concat([_cast_losslessly(frame, schema) for frame in frames])


def write_parquet(
    file: IO[bytes],
    frames: Iterator[pl.DataFrame],
    column_types: Mapping[str, pl.DataType],
    get_messages: Callable[[], dict[str, Any]],
) -> None:
    """Row groups are written incrementally. `column_types` overrides the first frame's types."""
    first, failures = next(frames), list[BaseException]()
    schema = pl.Schema({**first.schema, **column_types})

    def iter_frames(*_: object) -> Iterator[pl.DataFrame]:
        try:  # polars would wrap the error in a PolarsError
            yield from (_cast_losslessly(frame, schema) for frame in chain([first], frames))
        except BaseException as error:
            failures.append(error)

    try:
        register_io_source(iter_frames, schema=schema).sink_parquet(
            file,
            compression="snappy",
            row_group_size=1 << 17,
            metadata=lambda context: {"ARROW:schema": context.arrow_schema, "binfit": json.dumps(get_messages())},
        )
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).splitlines()[0]) from error
    if failures:
        raise failures[0]


def build_rows_page(title: str, frame: pl.DataFrame, added_count: int) -> Page:
    input_count = frame.width - added_count
    columns = [
        [*map(format_number if index >= input_count and series.dtype.is_float() else format_plain, series.to_list())]
        for index, series in enumerate(frame)
    ]
    return [Table("predictions", title, frame.columns, list(zip(*columns)), min(input_count, 1))]
