"""Find a CSV file's header, separator and decimal mark, from its first lines."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from binfit.errors import InputError, quote_text, suggest_choice
from binfit.readers.byte_stream import MAX_ROW_BYTES, validate_utf8
from binfit.readers.decimals import infer_decimal_mark
from binfit.readers.selection import ColumnSelection, ReadOptions

MAX_TITLE_LINES = 1_000
_SAMPLE_CELLS = 5_000
_MAX_SAMPLE_CELL_LENGTH = 1_000

type _Quoting = Literal[0, 3]


class Header(NamedTuple):
    cells: tuple[str, ...]
    separator: str
    decimal: str | None  # inferred from the first rows
    raw_line: bytes  # the header line, verbatim
    sample: list[list[str]]
    body_start: int  # the byte offset of the first row
    body_line: int


def read_header(head: bytes, name: str, options: ReadOptions, selection: ColumnSelection) -> Header:
    """The header is the first line that contains all the selected names, or else the most of them."""
    validate_utf8(head, name, 1)
    if b"\0" in head[:4]:
        remedy = "If it is UTF-16, pass <option:encoding=utf-16-le> or <option:encoding=utf-16-be>."
        raise InputError(f"{name} is not UTF-8 text. {remedy}", "encoding")
    if b"\n" not in head.rstrip() and b"\r" in head.rstrip():
        raise InputError(
            f"{name} ends its lines with a bare carriage return (old Macintosh format). "
            "Save it as 'CSV UTF-8', or pass <option:encoding=utf-8>, which converts line ends too.",
            "file",
        )
    if len(head) >= MAX_ROW_BYTES:
        raise InputError(f"{name} has a line longer than {MAX_ROW_BYTES >> 20} MB. Is it a table?", "limit")
    text = head.decode()
    lines = list(islice(io.StringIO(text.removeprefix("\ufeff"), newline="\n"), MAX_TITLE_LINES + 200))
    selected_names = {_normalize_cell(column).casefold() for column in selection.names}
    quoting: _Quoting = csv.QUOTE_NONE if options.quote == "none" else csv.QUOTE_MINIMAL
    separators = options.separator or ",;\t|"
    best: tuple[int, int, int, str] | None = None
    for start, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in separators if line.strip(" \r\n" + separators) else "":
            cells = next(_iter_rows(lines[start : start + 20], separator, quoting), [])
            match_count = len(selected_names & {cell.casefold() for cell in cells})
            candidate = (match_count, -start, len(cells), separator)
            best = candidate if best is None or candidate[:3] > best[:3] else best
        if best and best[0] == len(selected_names):
            break
    if best is None:
        raise InputError(f"{name} is empty: it has no header and no rows.", "no_rows")
    start, separator = -best[1], best[3]
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, quoting=quoting)
    cells = next(_iter_rows(lines[start:], separator, quoting), [])
    end = start + (reader.line_num if cells and next(reader) else 1)
    sample_size = max(10, min(200, _SAMPLE_CELLS // max(1, len(cells))))
    sample = list(islice(filter(any, _iter_rows(lines[end:], separator, quoting)), sample_size))
    if len(sample) < sample_size and len(text) > csv.field_size_limit():  # process-wide, so it is not raised here
        short_lines = _truncate_long_cells(lines[end:], separator, quoting)
        sample = list(islice(filter(any, _iter_rows(short_lines, separator, quoting)), sample_size))
    raw_line = "".join(lines[start:end]).rstrip("\r\n")
    if sample and all(len(row) == len(cells) + 1 and not row[-1] for row in sample):  # rows end in a separator
        cells, raw_line = [*cells, ""], raw_line + separator
    decimal = infer_decimal_mark(sample, separator)
    body_start = len("".join(lines[:end]).encode()) + 3 * text.startswith("\ufeff")
    return Header(tuple(cells), separator, decimal, raw_line.encode(), sample, body_start, end + 1)


def _iter_rows(lines: list[str], separator: str, quoting: _Quoting) -> Iterator[list[str]]:
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting):
            yield [_normalize_cell(cell) for cell in row]
    except csv.Error:
        return  # scan_chunk reports a malformed row, with its line


def _truncate_long_cells(lines: list[str], separator: str, quoting: _Quoting) -> list[str]:
    """Replace each long cell by a placeholder, since the csv module rejects a cell above its size limit."""
    quoted_cell = r' *"(?:[^"]++|"")*+"|' if quoting == csv.QUOTE_MINIMAL else ""
    cell = re.compile(rf"{quoted_cell}[^\r\n{re.escape(separator)}]+")
    text = cell.sub(lambda match: match[0] if len(match[0]) <= _MAX_SAMPLE_CELL_LENGTH else "...", "".join(lines))
    return list(io.StringIO(text, newline="\n"))


def _normalize_cell(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def get_named_columns(cells: Sequence[str]) -> list[str]:
    """The columns except unnamed ones, such as the index that R or pandas writes."""
    return [cell for cell in cells if not re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", cell)]


def locate_columns(cells: Sequence[str], selection: ColumnSelection, source: str) -> dict[str, int]:
    """Each selected column's index. Without an exact match, a unique case-insensitive match is accepted."""
    exact_indices: dict[str, list[int]] = {}
    folded_indices: dict[str, list[int]] = {}
    for index, cell in enumerate(cells):
        exact_indices.setdefault(cell, []).append(index)
        folded_indices.setdefault(cell.casefold(), []).append(index)
    column_indices: dict[str, int] = {}
    for name in (
        *selection.names,
        *selection.optional,
        *(get_named_columns(cells) if selection.includes_remaining else ()),
    ):
        matches = exact_indices.get(_normalize_cell(name)) or folded_indices.get(_normalize_cell(name).casefold(), [])
        if len(matches) > 1:
            first, second = matches[:2]
            raise InputError(
                f"{source} has two columns called {quote_text(name)}: number {first + 1} ({quote_text(cells[first])}) "
                f"and number {second + 1} ({quote_text(cells[second])}). Rename one.",
                "duplicate_column",
            )
        if not matches and name not in selection.optional:
            hint = " If the file has another separator, pass <option:sep>." if len(cells) == 1 else ""
            message = f"{source} has no column {quote_text(name)}. {suggest_choice(name, cells)}{hint}"
            raise InputError(message, "unknown_column", column=name)
        if matches and (
            name in selection.names or name in selection.optional or matches[0] not in column_indices.values()
        ):
            column_indices[name] = matches[0]
    return column_indices
