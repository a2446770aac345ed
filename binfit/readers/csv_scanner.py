"""Validate a chunk's row lengths and quotes. polars would silently pad, truncate or merge malformed rows.

Each special character gets a bitmap, so that one operation covers 64 bytes.
"""

import re
from typing import NamedTuple

import numpy as np

from binfit.arrays import IntArray
from binfit.errors import InputError, format_count
from binfit.readers.byte_stream import TextChunk, validate_utf8

_ONE, _TOP_BIT = np.uint64(1), np.uint64(63)


class CsvRows(NamedTuple):
    """Well-formed rows, after a dummy line."""

    data: bytes
    ends: IntArray  # the offset of the line feed of the dummy line, and of each row
    lines: range | IntArray
    has_quotes: bool


def scan_chunk(
    chunk: TextChunk, source: str, separator: str, column_count: int, quote: str | None = None, is_trimmed: bool = False
) -> CsvRows:
    data = chunk.data
    validate_utf8(data, source, chunk.first_line - 1)
    raw = np.frombuffer(data, np.uint8)
    newlines, separators = _build_bitmap(raw, "\n"), _build_bitmap(raw, separator)
    ends = _find_set_bits(newlines)
    lines: range | IntArray = range(chunk.first_line, chunk.first_line + len(ends) - 1)
    if has_quotes := quote != "none" and b'"' in data:
        in_quotes, stray_offset = _find_quoted_bytes(raw, newlines | separators)
        if stray_offset is not None and not is_trimmed:
            return scan_chunk(
                chunk._replace(data=_trim_around_quotes(data, separator)), source, separator, column_count, quote, True
            )
        if stray_offset is not None:
            line = chunk.first_line - 1 + data.count(b"\n", 0, stray_offset)
            raise InputError(
                f'{source}, line {line} has a stray or unclosed quote ("). A cell that holds one must be enclosed in '
                'quotes, with the quote doubled: "5\'11""". If the file quotes no cell, pass <option:quote=none>.',
                "quote",
                line=line,
            )
        if (newlines & in_quotes).any():
            line_ends, ends = ends, _find_set_bits(newlines & ~in_quotes)
            lines = chunk.first_line + (first_lines := _count_bits_before(newlines, ends))[:-1]
            merged_rows = _find_merged_rows(line_ends, first_lines, separators, column_count)
            if quote is None and len(merged_rows):
                line, last_line = chunk.first_line + first_lines[merged_rows[0] : merged_rows[0] + 2] - [0, 1]
                raise InputError(
                    f'{source}, line {line} opens a quote (") that closes in line {last_line}, but each of those lines '
                    f"has the header's {column_count} cells. If they are separate rows, as with ditto marks, pass "
                    "<option:quote=none>; if the cell contains line breaks, pass <option:quote=double>.",
                    "quote",
                    line=int(line),
                )
        separators &= ~in_quotes
    separator_counts = np.diff(_count_bits_before(separators, ends))
    # An empty row is no longer than its separators, a carriage return and a line feed.
    suspect_rows = np.flatnonzero(
        (separator_counts != column_count - 1) | (np.diff(ends) <= column_count + (b"\r" in data))
    )
    empty_rows = []
    for row in suspect_rows.tolist():
        if not data[ends[row] : ends[row + 1]].strip(b" \t\r\n\x1a" + separator.encode()):
            empty_rows.append(row)
        elif separator_counts[row] != column_count - 1:
            cause = (
                "the file is cut off"
                if separator_counts[row] < column_count
                else f"a cell holds an unquoted {separator!r}"
            )
            raise InputError(
                f"{source}, line {lines[row]} has {format_count(separator_counts[row] + 1, 'cell')}, expected "
                f"{column_count} as in the header. Correct or remove that line; perhaps {cause}.",
                "row_length",
                line=int(lines[row]),
            )
    if not empty_rows:
        return CsvRows(data, ends, lines, has_quotes)
    lengths, is_retained = np.diff(ends, prepend=-1), np.ones(len(ends), bool)
    is_retained[np.array(empty_rows) + 1] = False
    retained_data = raw[np.repeat(is_retained, lengths)].tobytes()
    return CsvRows(retained_data, np.cumsum(lengths[is_retained]) - 1, np.asarray(lines)[is_retained[1:]], has_quotes)


def _find_merged_rows(line_ends: IntArray, first_lines: IntArray, separators: IntArray, column_count: int) -> IntArray:
    """The rows that span several lines, each of which is blank or has `width` cells."""
    separator_counts = np.diff(_count_bits_before(separators, line_ends))
    is_complete = (separator_counts == column_count - 1) & (column_count > 1)
    is_partial = ~is_complete & ((np.diff(line_ends) > 2) | (separator_counts > 0))
    complete_counts, partial_counts = (
        np.add.reduceat(flags, first_lines[:-1], dtype=np.intp) for flags in (is_complete, is_partial)
    )
    return np.flatnonzero((complete_counts > 1) & (partial_counts == 0))


def _build_bitmap(raw: IntArray, character: str) -> IntArray:
    words = np.zeros(len(raw) // 64 + 1, "<u8")
    step = 1 << 18  # a mask of this size stays in the cache
    for start in range(0, len(raw), step):
        packed = np.packbits(raw[start : start + step] == ord(character), bitorder="little")
        words.view(np.uint8)[start // 8 : start // 8 + len(packed)] = packed
    return words


def _find_set_bits(words: IntArray) -> IntArray:
    """The positions of the set bits, in ascending order."""
    nonzero_words = np.flatnonzero(words != 0)
    remaining, base_offsets = words[nonzero_words], nonzero_words * 64
    counts = np.bitwise_count(remaining).astype(np.intp)
    output_indices = np.cumsum(counts) - counts
    positions = np.empty(counts.sum(), np.intp)
    while len(remaining):
        decremented = remaining - _ONE
        positions[output_indices] = base_offsets + np.bitwise_count(decremented & ~remaining)
        remaining &= decremented
        output_indices += 1
        if not remaining.all():
            unfinished = np.flatnonzero(remaining != 0)
            remaining, base_offsets, output_indices = (
                remaining[unfinished],
                base_offsets[unfinished],
                output_indices[unfinished],
            )
    return positions


def _count_bits_before(words: IntArray, positions: IntArray) -> IntArray:
    """The number of set bits before each position."""
    word_indices = positions >> 6
    cumulative_counts = np.cumsum(np.bitwise_count(words), dtype=np.intp)
    return np.asarray(
        cumulative_counts[word_indices] - np.bitwise_count(words[word_indices] >> (positions & 63).view(np.uint64))
    )


def _find_quoted_bytes(raw: IntArray, delimiters: IntArray) -> tuple[IntArray, int | None]:
    """The bitmap of the bytes inside quotes, and the offset of the first incorrectly quoted cell."""
    quotes = _build_bitmap(raw, '"')
    in_quotes = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):  # a running parity within each word, then across words
        in_quotes ^= in_quotes << np.uint64(shift)
    in_quotes[1:] ^= -(np.cumsum(in_quotes >> _TOP_BIT)[:-1] & _ONE)
    before, after = delimiters | quotes, delimiters | quotes | _build_bitmap(raw, "\r")
    may_open = (before << _ONE) | (np.roll(before, 1) >> _TOP_BIT)
    may_close = (after >> _ONE) | (np.roll(after, -1) << _TOP_BIT)
    stray_quotes = quotes & ((in_quotes & ~may_open) | (~in_quotes & ~may_close))
    if not (stray_quotes.any() or in_quotes[-1] >> _TOP_BIT):
        return in_quotes, None
    openings = _find_set_bits(quotes & in_quotes)
    return in_quotes, int(
        openings[openings <= (_find_set_bits(stray_quotes)[0] if stray_quotes.any() else len(raw))][-1]
    )


def _trim_around_quotes(data: bytes, separator: str) -> bytes:
    delimiter = re.escape(separator.encode())
    cell = rb'(?<=[\n%b]) *("[^"]*+(?:""[^"]*+)*+") *(?=[\r\n%b])' % (delimiter, delimiter)
    return re.sub(cell, rb"\1", data)
