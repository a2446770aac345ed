"""Split files into partitions that can be read independently: byte ranges where the source allows, or whole files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from binfit.errors import InputError, UsageError
from binfit.readers.byte_stream import CHUNK_BYTES, count_byte
from binfit.readers.dataset import Dataset, open_source
from binfit.readers.selection import ColumnSelection, ReadOptions
from binfit.readers.source import ByteRange, Layout, RawChunk

MAX_PARTITION_BYTES = 64 << 20

type _Mapper = Callable[[Callable[[ByteRange], tuple[int, int]], Sequence[ByteRange]], Iterable[tuple[int, int]]]


class FilePartition(NamedTuple):
    path: str
    options: ReadOptions
    selection: ColumnSelection
    byte_range: ByteRange | None = None  # None for the whole file

    def iter_chunks(self, every_column: bool = False) -> Iterator[tuple[Layout, RawChunk]]:
        source = open_source(self.path, self.options, self.selection)
        chunks = source.iter_range_chunks(self.byte_range) if self.byte_range else source.iter_chunks(every_column)
        return ((source.layout, chunk) for chunk in chunks)

    def count_newlines_and_quotes(self, byte_range: ByteRange) -> tuple[int, int]:
        newline_count = quote_count = 0
        try:
            with open(self.path, "rb") as file:
                file.seek(byte_range.start)
                while data := file.read(min(CHUNK_BYTES, byte_range.stop - file.tell())):
                    newline_count += count_byte(data, b"\n")
                    quote_count += count_byte(data, b'"')
        except OSError as error:
            message = f"A worker cannot read {self.path}: {error.strerror}. Every worker needs it at that path."
            raise InputError(message, "file") from error
        return newline_count, quote_count


def partition_dataset(dataset: Dataset, min_partitions: int, map_ranges: _Mapper = map) -> list[FilePartition]:
    """At least `min_partitions` partitions, where the files allow. `map_ranges` is an ordered, possibly remote, map."""
    partitions: list[FilePartition] = []
    for source in dataset:
        if source.path is None:
            raise UsageError(
                f"With <option:scheduler>, the workers read the data, and they cannot read {source.layout.name}: a "
                "pipe or a DataFrame has no path. Save it as a file that every worker can read."
            )
        whole_file = FilePartition(source.path, dataset.options, dataset.selection)
        if (body := source.body_range) is None:
            partitions.append(whole_file)
            continue
        step = min(MAX_PARTITION_BYTES, max(1, (body.stop - body.start) * len(dataset.inputs) // min_partitions + 1))
        ranges = [ByteRange(start, min(start + step, body.stop), 0) for start in range(body.start, body.stop, step)]
        line, total_quotes = body.line, 0
        counts = map_ranges(whole_file.count_newlines_and_quotes, ranges)
        for byte_range, (newline_count, quote_count) in zip(ranges, counts):
            byte_range = byte_range._replace(line=line, in_quotes=bool(total_quotes % 2))
            partitions.append(whole_file._replace(byte_range=byte_range))
            line, total_quotes = line + newline_count, total_quotes + quote_count
    return partitions
