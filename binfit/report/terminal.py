"""Render a page as lines of text.

Cells are never truncated: a long label gets its own line, and a wide table is split.
"""

import math
import textwrap
from collections.abc import Iterator, Sequence
from unicodedata import combining, east_asian_width

from binfit.report.page import KeyValueList, Page, Table, Text, escape_control_characters

_GAP = "  "
_MIN_LABEL_WIDTH = 12
_MIN_BAR_WIDTH, _MAX_BAR_WIDTH = 11, 31


def _measure_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(character) else 1 + (east_asian_width(character) in "WF") for character in text)


def _pad_right(text: str, width: int) -> str:
    return text + " " * (width - _measure_width(text))


def _wrap_text(text: str, width: int) -> list[str]:
    return textwrap.wrap(
        escape_control_characters(text), max(width, 20), break_long_words=False, break_on_hyphens=False
    ) or [""]


def render_lines(page: Page, width: int, show_bars: bool) -> Iterator[Text]:
    """Render `page` in `width` columns. With `draw`, tables show their intervals as bars."""
    for index, block in enumerate(page):
        follows_heading = index == 1 and isinstance(page[0], Text) and isinstance(block, KeyValueList)
        if index and not follows_heading:
            yield Text("")
        if isinstance(block, Text):
            lines = block.text.split("\n") if block.style == "verbatim" else _wrap_text(block.text, width)
            yield from (Text(line, block.style.removesuffix("verbatim")) for line in lines)
            continue
        yield from (Text(line, "bold") for line in _wrap_text(block.title, width) if line)
        yield from (
            _render_key_values(block, width)
            if isinstance(block, KeyValueList)
            else _render_table(block, width, show_bars)
        )


def _render_key_values(key_values: KeyValueList, width: int) -> Iterator[Text]:
    indent = max((_measure_width(escape_control_characters(label)) for label, _ in key_values.pairs), default=0) + len(
        _GAP
    )
    for label, value in key_values.pairs:
        for index, line in enumerate(_wrap_text(value, width - indent)):
            yield Text(_pad_right("" if index else escape_control_characters(label), indent) + line)


def _align_numbers(title: str, cells: Sequence[str], is_compact: bool) -> list[str]:
    """The `title` and `cells` of a numeric column, aligned on the decimal point unless `is_compact`."""
    is_compact = is_compact or len({"." in cell for cell in cells if cell}) > 1  # counts among decimals
    suffix_widths = [
        0 if is_compact else len(cell) - cell.index(".") if "." in cell else int(cell.endswith(")")) for cell in cells
    ]
    max_suffix_width = max(suffix_widths, default=0)
    padded = [
        title,
        *(cell + " " * (max_suffix_width - suffix_width) for cell, suffix_width in zip(cells, suffix_widths)),
    ]
    width = max(map(_measure_width, padded))
    return [" " * (width - _measure_width(cell)) + cell for cell in padded]


def _split_columns(number_columns: Sequence[list[str]], available_width: int) -> list[list[list[str]]]:
    parts: list[list[list[str]]] = [[]]
    for column in number_columns:
        if parts[-1] and _measure_columns([*parts[-1], column]) > available_width:
            parts.append([])
        parts[-1].append(column)
    return parts


def _render_table(table: Table, width: int, show_bars: bool) -> Iterator[Text]:
    columns = [[escape_control_characters(cell) for cell in column] for column in zip(table.header, *table.rows)]
    label_columns, cells = columns[: table.label_column_count], columns[table.label_column_count :]
    padded = [
        [_pad_right(cell, size) for cell in column]
        for column in label_columns
        for size in [max(map(_measure_width, column))]
    ]
    labels = [_GAP.join(row_labels).rstrip() for row_labels in zip(*padded)] or [""] * (len(table.rows) + 1)
    label_width = max(map(_measure_width, labels))
    number_columns = [_align_numbers(column[0], column[1:], False) for column in cells]
    if label_width + _measure_columns(number_columns) > width:
        number_columns = [_align_numbers(column[0].replace("Std. error", "SE"), column[1:], True) for column in cells]
    # A table that must be split anyway keeps its labels inline.
    fits_unsplit = _MIN_LABEL_WIDTH + _measure_columns(number_columns) <= width
    parts = [number_columns] if fits_unsplit else _split_columns(number_columns, width - min(label_width, width // 2))
    if show_bars and table.intervals:
        if (available_width := width - label_width - _measure_columns(parts[-1]) - len(_GAP)) < _MIN_BAR_WIDTH:
            parts.append([])
            available_width = width - label_width - len(_GAP)
        parts[-1].append(_render_interval_bars(table, min(max(available_width, _MIN_BAR_WIDTH), _MAX_BAR_WIDTH)))
    for index, part in enumerate(parts):
        available_width = max(min(label_width, width - _measure_columns(part)), 0)
        yield from [Text("")] * bool(index)
        for row, label in enumerate(labels):
            style = "" if row else "bold"
            if _measure_width(label) > available_width:
                yield Text(label, style)
                label = ""
            line = [_pad_right(label, available_width)] * bool(label_width) + [column[row] for column in part]
            yield Text(_GAP.join(line).rstrip(), style)
            if not row:
                yield Text("─" * _measure_width(_GAP.join(line)), "dim")


def _measure_columns(columns: Sequence[Sequence[str]]) -> int:
    return sum(len(_GAP) + _measure_width(column[0]) for column in columns)


def _render_interval_bars(table: Table, width: int) -> list[str]:
    """Interval bars on a common scale, which is logarithmic for ratios."""

    def scale_value(value: float | None) -> float:
        value = math.nan if value is None else value
        return value if table.null != 1 else math.log(value) if value > 0 else math.nan

    rows, null = [[scale_value(value) for value in row] for row in table.intervals], scale_value(table.null)
    finite_values = [value for row in (*rows, [null]) for value in row if math.isfinite(value)] or [0.0]
    low, span = min(finite_values), max(finite_values) - min(finite_values) or 1.0

    def to_cell_index(value: float) -> int:
        return round((value - low) / span * (width - 1))

    bars = []
    for row in rows:
        cells = [" "] * width
        if is_drawn := all(map(math.isfinite, row)):
            cells[to_cell_index(row[0]) : to_cell_index(row[2]) + 1] = "─" * (
                to_cell_index(row[2]) + 1 - to_cell_index(row[0])
            )
        if math.isfinite(null):
            cells[to_cell_index(null)] = "│" if cells[to_cell_index(null)] == " " else "┼"
        if is_drawn:
            cells[to_cell_index(row[1])] = "●"
        bars.append("".join(cells))
    return [(" " * to_cell_index(null) + f"{table.null:g}" if math.isfinite(null) else "").ljust(width), *bars]
