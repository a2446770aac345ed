"""A file or standard input, as UTF-8 chunks that end at row boundaries."""

import io
import os
import stat
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple
lazy import gzip

import numpy as np

from binfit.errors import InputError
from binfit.readers.selection import Fingerprint, ReadOptions

CHUNK_BYTES = 4 << 20
MAX_ROW_BYTES = 16 << 20
_MAGIC_BYTES = 16


class TextChunk(NamedTuple):
    data: bytes
    first_line: int


class ByteStream:
    """`path` is always local: it is opened here and polars receives only bytes, so it is never a glob or a URL."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        encoding, copy_descriptor = options.encoding, options.copies.get(path)
        self._has_quotes = options.quote != "none"
        self.name = "standard input" if path == "-" else path
        self.encoding = encoding
        with self._translate_errors():
            descriptor = copy_descriptor or (0 if path == "-" else None)
            self.file = open(path if descriptor is None else descriptor, "rb", closefd=descriptor is None)  # noqa: SIM115
            weakref.finalize(self, self.file.close)
            if copy_descriptor:
                self.file.seek(0)
            self.magic = self.file.peek(_MAGIC_BYTES)[:_MAGIC_BYTES]
        status = os.fstat(self.file.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        self._fingerprint = get_fingerprint(status)
        self.absolute_path = os.path.abspath(path) if self.size and descriptor is None else None
        if self.absolute_path and options.fingerprints is not None:
            accepted = options.fingerprints.setdefault(self.absolute_path, {self._fingerprint})
            if self._fingerprint not in accepted:
                raise self._make_changed_error()
        self._decompressed: IO[bytes] = self.file
        if self.magic.startswith(b"\x1f\x8b"):
            self._decompressed = gzip.GzipFile(fileobj=self.file)  # type: ignore[assignment]
        self.is_seekable = bool(self.size) and self._decompressed is self.file and not encoding  # by offset in the text
        self._text = io.TextIOWrapper(self._decompressed, encoding) if encoding else None

    def _make_changed_error(self) -> InputError:
        return InputError(
            f"{self.name} changed while it was read. Run again once it is completely written.", "file_changed"
        )

    def make_damaged_error(self, cause: BaseException) -> InputError:
        return InputError(f"{self.name} is damaged or cut off ({cause}). Copy it again.", "file")

    def check_unchanged(self) -> None:
        if self.size and get_fingerprint(os.fstat(self.file.fileno())) != self._fingerprint:
            raise self._make_changed_error()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            message = f"{self.name} is not {self.encoding} text. Pass another <option:encoding>."
            raise InputError(message, "file") from error
        except (OSError, EOFError, zlib.error) as error:
            if reason := getattr(error, "strerror", None):
                raise InputError(f"Cannot read {self.name}: {reason}.", "file") from error
            raise self.make_damaged_error(error) from error

    def get_progress(self) -> float | None:
        return self.file.tell() / self.size if self.size else None

    def _read_block(self, size: int) -> bytes:
        return self._text.read(size).encode() if self._text else self._decompressed.read(size)

    def _read_line(self) -> bytes:
        return self._text.readline(MAX_ROW_BYTES).encode() if self._text else self._decompressed.readline(MAX_ROW_BYTES)

    def read_to_row_end(self, in_quotes: bool) -> bytes:
        """Read to the next line end that is outside quotes."""
        lines, length = [], 0
        while length < MAX_ROW_BYTES and (line := self._read_line()):
            lines.append(line)
            length += len(line)
            if not (self._has_quotes and (in_quotes := in_quotes ^ bool(line.count(b'"') % 2))):
                break
        return b"".join(lines)

    def read_head(self, size: int) -> bytes:
        """The first `size` bytes, extended to a line end."""
        with self._translate_errors():
            return self._read_block(size) + self._read_line()

    def iter_chunks(self, prefix: bytes, first_line: int, stop: int | None = None) -> Iterator[TextChunk]:
        """`prefix`, then the rows up to the first row end after byte `stop`. Each chunk starts with a dummy line."""
        while stop is None or self.file.tell() <= stop:
            with self._translate_errors():
                body = self._read_block(CHUNK_BYTES if stop is None else min(CHUNK_BYTES, stop - self.file.tell()))
                tail = self.read_to_row_end(bool((count_byte(prefix, b'"') + count_byte(body, b'"')) % 2))
            self.check_unchanged()
            if not (prefix or body or tail):
                return
            if len(tail) >= MAX_ROW_BYTES and b'"' not in tail and b"\n" not in tail:
                raise InputError(
                    f"{self.name}, line {first_line + count_byte(prefix + body, bytes([10]))} is longer than "
                    f"{MAX_ROW_BYTES >> 20} MB. Check that this is a table with one row on each line.",
                    "limit",
                )
            has_final_newline = (tail or body or prefix).endswith(b"\n")
            # The dummy line keeps polars from mistaking the first cell for a compression signature.
            data = b"".join((b"-\n", prefix, body, tail, b"" if has_final_newline else b"\n"))
            yield TextChunk(data, first_line)
            prefix, first_line = b"", first_line + count_byte(data, b"\n") - 1


def get_fingerprint(status: os.stat_result) -> Fingerprint:
    return status.st_size, status.st_mtime_ns


def read_magic(path: str) -> bytes:
    """A file's first bytes. Empty for a pipe, which cannot be inspected without consuming it."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read(_MAGIC_BYTES)


def count_byte(data: bytes, character: bytes) -> int:
    """As bytes.count, but several times faster and without the GIL."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == character[0])) if character in data else 0


def validate_utf8(data: bytes, name: str, first_line: int) -> None:
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        raise InputError(
            f"{name}, line {line} is not UTF-8 text. Pass the file's encoding, as in <option:encoding=cp1252> "
            "(Windows) or <option:encoding=utf-16>, or save it as 'CSV UTF-8'.",
            "encoding",
        ) from None
