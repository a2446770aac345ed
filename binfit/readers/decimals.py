"""Parse numbers whose decimal mark may be a point or a comma. A cell with two possible values is an error."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from binfit.readers.cells import make_cell_error

_OTHER_MARK = {".": ",", ",": "."}
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+")
_CODE_PAIR = re.compile(r"([1-9]\d?),(?!\1$)[1-9]\d?")  # two answers to a multiple-choice question
_MIN_EVIDENCE_FRACTION = 0.03  # of the ambiguous cells; three decimals end in a zero in a tenth of all cells


class CsvDialect(NamedTuple):
    """A file's separator and quoting, and what is known of its decimal mark."""

    explicit_decimal: str | None = None
    inferred_decimal: str | None = None
    separator: str = ","
    quote: str | None = None

    @property
    def expected_decimal(self) -> str | None:
        """None with semicolon separators, where either mark is common."""
        return self.explicit_decimal or self.inferred_decimal or ("." if self.separator != ";" else None)


def infer_decimal_mark(rows: Sequence[Sequence[str]], separator: str) -> str | None:
    """The mark that the columns of `rows` agree on. A typo or a multiple-choice column is not evidence."""
    marks = set()
    for column_index in range(max(map(len, rows), default=0)):
        cells = [cell for row in rows for cell in row[column_index : column_index + 1] if _DECIMAL.fullmatch(cell)]
        evidence = [cell for cell in cells if not _THOUSANDS_OR_DECIMAL.fullmatch(cell)]
        if has_colliding_codes(cells) or (separator != ";" and _are_code_pairs(cells)):
            continue
        ambiguous_count = len(cells) - len(evidence)
        for mark in ".,":
            count = sum(mark in cell for cell in evidence)
            if count and (_is_conclusive(count, ambiguous_count) or not (ambiguous_count or mark == separator)):
                marks.add(mark)
    return marks.pop() if len(marks) == 1 else None


def _is_conclusive(evidence_count: int, ambiguous_count: int) -> bool:
    return evidence_count >= max(2, _MIN_EVIDENCE_FRACTION * ambiguous_count)


def _are_code_pairs(cells: Sequence[str]) -> bool:
    return all(map(_CODE_PAIR.fullmatch, cells))


def has_colliding_codes(cells: Sequence[str]) -> bool:
    """Whether `cells` holds multiple-choice answers such as 2,1 and 2,10, which are one decimal number."""
    pairs = {cell for cell in cells if "," in cell}
    return _are_code_pairs(list(pairs)) and any(f"{pair}0" in pairs for pair in pairs)


def parse_numbers(cells: pl.Series, dialect: CsvDialect) -> pl.Series:
    """Null where a cell is not a number. Raises CellError where the decimal mark is ambiguous."""
    parsed = cells.cast(pl.Float64, strict=False)
    expected_mark = dialect.expected_decimal
    if parsed.null_count() == cells.null_count() and (expected_mark == "." or not _contains_mark(cells, ".").any()):
        return parsed
    if not cells.str.contains(r"^[-+−]?[\d.,]").any():
        return parsed
    cells = cells.str.replace("−", "-", literal=True)
    if dialect.explicit_decimal:
        return _parse_with_mark(cells, dialect.explicit_decimal)
    values = {mark: _parse_with_mark(cells, mark) for mark in ".,"}
    mark = min(values, key=lambda mark: (values[mark].null_count(), mark != (expected_mark or ".")))
    ambiguous = (values["."] != values[","]).fill_null(False)
    evidence = values[mark].is_not_null() & values[_OTHER_MARK[mark]].is_null()
    is_expected = (
        mark == expected_mark != dialect.separator and not (ambiguous & _contains_mark(cells, _OTHER_MARK[mark])).any()
    )
    is_conclusive = (
        _is_conclusive(int(evidence.sum()), int(ambiguous.sum()))
        or cells.filter(evidence).str.contains("[.,].*[.,]").any()
    )
    if ambiguous.any() and not (is_expected or is_conclusive):
        problem = "whose mark could separate decimals or thousands. Pass <option:decimal=.> or <option:decimal=,>"
        raise make_cell_error(cells, ambiguous, problem)
    if mark == "," and evidence.any():
        distinct = cells.filter(evidence | ambiguous).unique().to_list()
        if has_colliding_codes(distinct) or (expected_mark != "," and (_are_code_pairs(distinct) or not is_conclusive)):
            problem = (
                "which could be a decimal number or a list of codes. "
                "For numbers, pass <option:decimal=,> and for categories write factor({column})."
            )
            raise make_cell_error(cells, evidence, problem)
    return values[mark]


def _contains_mark(cells: pl.Series, mark: str) -> pl.Series:
    return cells.str.contains(mark, literal=True)


def _parse_with_mark(cells: pl.Series, decimal: str) -> pl.Series:
    group_mark = rf"[{_OTHER_MARK[decimal]}'’\s]"
    is_grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({group_mark}\d{{3}})+([{decimal}]\d*)?$").fill_null(False)
    cells = cells.str.replace_all(group_mark, "").zip_with(is_grouped, cells)
    if decimal == ",":
        cells = cells.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)


def parse_missing_codes(texts: Sequence[str]) -> list[float]:
    """The numbers among a column's missing-value texts, so that -99 also matches -99.0."""
    return [
        float(text.replace(",", "."))
        for text in texts
        if re.fullmatch(r"[-+]?(\d*\.?\d+|\d+,\d\d?)([eE][-+]?\d+)?", text)
    ]
