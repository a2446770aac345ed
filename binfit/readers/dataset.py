"""The inputs of a run, and the registry of file formats."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from binfit.errors import InputError, format_list, quote_text
from binfit.readers.batch_parser import BatchParser
from binfit.readers.byte_stream import ByteStream, read_magic
from binfit.readers.csv_source import CsvSource
from binfit.readers.dataframe_source import DataFrameSource
from binfit.readers.header import get_named_columns, locate_columns
from binfit.readers.missing import DEFAULT_MISSING, resolve_missing_values
from binfit.readers.parquet_source import ParquetSource
from binfit.readers.selection import ColumnSelection, ReadOptions
from binfit.readers.source import DataSource, FileFormat, Layout, RawChunk

__all__ = ["DataInput", "Dataset", "Layout", "ParsePlan", "RawChunk", "open_source"]

type DataInput = str | pl.DataFrame

_FILE_FORMATS: tuple[FileFormat, ...] = (ParquetSource, CsvSource)  # the first match wins, so CSV is last


def _detect_format(magic: bytes) -> FileFormat:
    return next(file_format for file_format in _FILE_FORMATS if file_format.has_signature(magic))


def open_source(data: DataInput, options: ReadOptions, selection: ColumnSelection) -> DataSource:
    """Open a DataFrame, or a file of any registered format. The path "-" is standard input."""
    if isinstance(data, pl.DataFrame):
        return DataFrameSource(data, selection)
    stream = ByteStream(data, options)
    return _detect_format(stream.magic)(stream, options, selection)


def _has_nulls(data: DataInput) -> bool:
    return isinstance(data, pl.DataFrame) or _detect_format(read_magic(data)).has_nulls


class ParsePlan(NamedTuple):
    """How each selected column is parsed."""

    selection: ColumnSelection
    numeric: list[str]
    labelled: list[str]
    missing: Mapping[str, Sequence[str]]  # by column

    def create_parser(self) -> BatchParser:
        return BatchParser(self.numeric, self.labelled, self.missing)


class Dataset:
    """The inputs of a run. The first is opened at once, and determines which columns are parsed as numbers."""

    def __init__(self, inputs: Sequence[DataInput], options: ReadOptions, selection: ColumnSelection) -> None:
        self.inputs, self.options, self.selection = inputs, options, selection
        self.first_source = open_source(inputs[0], options, selection)
        self.select_columns(selection)

    @property
    def raw_header(self) -> bytes | None:
        """The first source's header line, verbatim. None unless it is CSV."""
        return self.first_source.raw_header

    def select_columns(self, selection: ColumnSelection) -> None:
        """Replace the selection. For a formula with `.`, it depends on the header."""
        layout = self.first_source.layout
        column_indices = locate_columns(layout.header, selection, layout.name)
        self.first_source.layout = layout._replace(column_indices=column_indices)
        names = tuple(column_indices)
        self.selection = selection._replace(
            names=names, optional=(), includes_remaining=False, factors=self.first_source.get_factors()
        )
        defaults = () if self.first_source.has_nulls and all(map(_has_nulls, self.inputs[1:])) else DEFAULT_MISSING
        missing = resolve_missing_values(self.options.missing, layout.header, column_indices, defaults)
        numeric = dict.fromkeys(name for name in names if self._is_numeric(name, missing[name]))
        self.plan = ParsePlan(self.selection, list(numeric), [name for name in names if name not in numeric], missing)

    def _is_numeric(self, name: str, missing: Sequence[str]) -> bool:
        if name in self.selection.labelled:
            return False
        kind, is_compared = self.selection.kinds.get(name), name in self.selection.compared
        if kind and not (is_compared and kind == "number"):
            return kind == "number"
        return self.first_source.is_numeric_column(name, missing, is_compared)

    def iter_inspectable_sources(self) -> Iterator[DataSource]:
        """The sources whose layouts can be read in advance. Opening a later pipe would consume it."""
        yield self.first_source
        for data in self.inputs[1:]:
            if isinstance(data, pl.DataFrame) or os.path.isfile(data):
                yield open_source(data, self.options, self.selection)

    def __iter__(self) -> Iterator[DataSource]:
        yield self.first_source
        first_layout = self.first_source.layout
        for data in self.inputs[1:]:
            source = open_source(data, self.options, self.selection)
            if unmatched := _get_folded_names(first_layout) ^ _get_folded_names(source.layout):
                raise InputError(
                    f"{source.layout.name} and {first_layout.name} must have the same columns, but only one has "
                    f"{format_list(map(quote_text, sorted(unmatched)))}.",
                    "file",
                )
            yield source


def _get_folded_names(layout: Layout) -> set[str]:
    return {name.casefold() for name in get_named_columns(layout.header)}
