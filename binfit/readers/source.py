"""The interface that every input format implements."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, Protocol

import polars as pl

from binfit.readers.batch import RowBatch
from binfit.readers.batch_parser import BatchParser
from binfit.readers.byte_stream import ByteStream, TextChunk
from binfit.readers.csv_scanner import CsvRows, scan_chunk
from binfit.readers.decimals import CsvDialect
from binfit.readers.selection import ColumnSelection, ReadOptions


class FrameChunk(NamedTuple):
    frame: pl.DataFrame  # columns are named by their indices in the source
    first_row: int  # 1-based


type RawChunk = TextChunk | FrameChunk


class Layout(NamedTuple):
    """What is needed to parse any chunk of a source."""

    name: str  # for messages
    header: tuple[str, ...]
    column_indices: dict[str, int]  # of the selected columns
    dialect: CsvDialect

    def parse_chunk(self, chunk: RawChunk, parser: BatchParser) -> tuple[RowBatch, CsvRows | pl.DataFrame]:
        """The chunk as a batch, and its unparsed rows."""
        if isinstance(chunk, FrameChunk):
            columns = {name: chunk.frame.get_column(str(index)) for name, index in self.column_indices.items()}
            row_numbers = range(chunk.first_row, chunk.first_row + chunk.frame.height)
            return parser.parse_columns(columns, f"{self.name}, row", row_numbers, self.dialect), chunk.frame
        rows = scan_chunk(chunk, self.name, self.dialect.separator, len(self.header), self.dialect.quote)
        return parser.parse_csv(rows, self.name, self.column_indices, len(self.header), self.dialect), rows


class ByteRange(NamedTuple):
    """The rows that begin after byte `start`, up to the one that contains byte `stop`."""

    start: int
    stop: int
    line: int  # the line number at `start`
    in_quotes: bool = False


class DataSource(Protocol):
    """One open input. A format that subclasses this inherits the defaults."""

    has_nulls: ClassVar[bool] = True  # the format has a null value, so a text such as NA is data
    layout: Layout
    path: str | None = None  # absolute; None if another process could not open the input
    raw_header: bytes | None = None  # the header line, verbatim
    column_types: Sequence[pl.DataType] | None = None  # None if every cell is text
    body_range: ByteRange | None = None  # of all rows, if `iter_range_chunks` can read any part of it

    def is_numeric_column(self, name: str, missing: Sequence[str], is_compared: bool) -> bool:
        """Whether to parse the column as floats. If `is_compared`, long integers must stay exact."""

    def get_factors(self) -> dict[str, Sequence[str]]:
        """The selected columns whose type is categorical, each with its declared levels, if any."""
        return {}

    def iter_chunks(self, every_column: bool = False) -> Iterator[RawChunk]:
        """The rows in order, with the selected columns or with every column."""

    def iter_range_chunks(self, byte_range: ByteRange) -> Iterator[RawChunk]:
        """The rows of a part of `body_range`."""
        return iter(())

    def get_progress(self) -> float | None:
        """The fraction read so far, if known."""


class FileFormat(Protocol):
    """A DataSource class that reads files."""

    @property
    def has_nulls(self) -> bool: ...

    def has_signature(self, magic: bytes, /) -> bool:
        """Whether a file that starts with `magic` has this format."""

    def __call__(self, stream: ByteStream, options: ReadOptions, selection: ColumnSelection, /) -> DataSource: ...
