"""Delimited text as a data source."""

import re
from collections.abc import Iterator, Sequence

from binfit.errors import InputError
from binfit.readers.byte_stream import ByteStream
from binfit.readers.decimals import CsvDialect, is_code_list
from binfit.readers.header import locate_columns, read_header
from binfit.readers.selection import ColumnSelection, ReadOptions
from binfit.readers.source import ByteRange, DataSource, Layout, RawChunk

_HEAD_BYTES = 1 << 18
_LONG_INTEGER = re.compile(r"-?[0-9]{16,}")
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_SAVE_AS_CSV = "Save the table as CSV (in a spreadsheet: 'CSV UTF-8') or Parquet."
_UNSUPPORTED_SIGNATURES = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): f"is a spreadsheet or a zip archive. {_SAVE_AS_CSV}",
    (b"<stata_dta>", *(bytes([version, order, 1, 0]) for version in range(110, 116) for order in (1, 2))): (
        "is a Stata file. In Stata, write it with `export delimited`."
    ),
    (b"$FL2", b"$FL3"): f"is an SPSS file. {_SAVE_AS_CSV}",
    (b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY"): "is compressed, but not with gzip. Decompress it first.",
}


class CsvSource(DataSource):
    has_nulls = False

    def __init__(self, stream: ByteStream, options: ReadOptions, selection: ColumnSelection) -> None:
        for signatures, problem in _UNSUPPORTED_SIGNATURES.items():
            if stream.magic.startswith(signatures):
                raise InputError(f"{stream.name} {problem}", "file")
        self._stream, self.path = stream, stream.absolute_path
        self._head = stream.read_head(_HEAD_BYTES)
        self._header = header = read_header(self._head, stream.name, options, selection)
        dialect = CsvDialect(options.decimal, header.decimal, header.separator, options.quote)
        self.layout = Layout(stream.name, header.cells, locate_columns(header.cells, selection, stream.name), dialect)
        self.raw_header = header.raw_line
        self.body_range = ByteRange(header.body_start, stream.size, header.body_line) if stream.is_seekable else None

    @staticmethod
    def has_signature(magic: bytes) -> bool:
        """CSV has no signature: it is the fallback format."""
        return True

    def is_numeric_column(self, name: str, missing: Sequence[str], is_compared: bool) -> bool:
        """Inferred from the first rows. A wrong inference costs time or raises an error, but changes no value."""
        index, missing_texts = self.layout.column_indices[name], {"", *missing}
        cells = [row[index] for row in self._header.sample if index < len(row) and row[index] not in missing_texts]
        if is_code_list(cells, expects_comma=True) or (is_compared and any(map(_LONG_INTEGER.fullmatch, cells))):
            return False
        return bool(cells) and all(map(_NUMBER.fullmatch, cells))

    def iter_chunks(self, every_column: bool = False) -> Iterator[RawChunk]:
        return self._stream.iter_chunks(self._head[self._header.body_start :], self._header.body_line)

    def iter_range_chunks(self, byte_range: ByteRange) -> Iterator[RawChunk]:
        self._stream.file.seek(byte_range.start)
        line = byte_range.line
        if byte_range.start > self._header.body_start:  # the current row belongs to the previous range
            line += self._stream.read_to_row_end(byte_range.in_quotes).count(b"\n")
        return self._stream.iter_chunks(b"", line, byte_range.stop)

    def get_progress(self) -> float | None:
        return self._stream.get_progress()
