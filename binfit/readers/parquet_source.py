"""A Parquet file as a data source."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from binfit.readers.byte_stream import ByteStream
from binfit.readers.dataframe_source import has_long_integers, plan_chunks
from binfit.readers.decimals import CsvDialect
from binfit.readers.header import locate_columns
from binfit.readers.selection import ColumnSelection, ReadOptions
from binfit.readers.source import DataSource, FrameChunk, Layout, RawChunk


class ParquetSource(DataSource):
    column_types: Sequence[pl.DataType]

    def __init__(self, stream: ByteStream, options: ReadOptions, selection: ColumnSelection) -> None:
        self._stream, self.path = stream, stream.absolute_path
        with self._translate_errors():
            self._scan = pl.scan_parquet(stream.file if stream.size else io.BytesIO(stream.file.read()))
            schema = self._scan.collect_schema()
        self.column_types = schema.dtypes()
        header = tuple(schema.names())
        self.layout = Layout(stream.name, header, locate_columns(header, selection, stream.name), CsvDialect())

    @staticmethod
    def has_signature(magic: bytes) -> bool:
        return magic.startswith(b"PAR1\x15")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            self._stream.check_unchanged()
            raise self._stream.make_damaged_error(error) from error

    def is_numeric_column(self, name: str, missing: Sequence[str], is_compared: bool) -> bool:
        index = self.layout.column_indices[name]
        if is_compared and self.column_types[index].is_integer():
            with self._translate_errors():
                return not has_long_integers(self._scan, index)
        return self.column_types[index].is_numeric()

    def iter_chunks(self, every_column: bool = False) -> Iterator[RawChunk]:
        indices, chunk_size = plan_chunks(self.layout, self.column_types, every_column)
        columns = self._scan.select(pl.nth(index).alias(str(index)) for index in indices)
        first_row = 1
        with self._translate_errors():
            for frame in columns.collect_batches(chunk_size=chunk_size):
                yield FrameChunk(frame, first_row)
                first_row += frame.height
        self._stream.check_unchanged()

    def get_progress(self) -> float | None:
        return self._stream.get_progress()
