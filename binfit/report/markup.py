"""Render a page as Markdown or LaTeX (booktabs). User text is escaped."""

import re
from collections.abc import Callable, Iterator

from binfit.report.page import KeyValueList, Page, Table, Text, escape_control_characters

_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}"}
    | {"χ": r"$\chi$", "²": "$^2$", "π": r"$\pi$", "√": r"$\surd$", "θ": r"$\theta$", "ρ": r"$\rho$", "−": "$-$"}
    | {"½": "1/2", "×": r"$\times$"}
)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", escape_control_characters(text)).translate(_HTML_ENTITIES)


def _escape_latex(text: str) -> str:
    return escape_control_characters(text).translate(_LATEX_ESCAPES).replace("--", "-{}-")


def _as_table(block: KeyValueList | Table) -> Table:
    return block if isinstance(block, Table) else Table(block.name, block.title, ["", ""], block.pairs, 2)


def _render_markdown_table(table: Table) -> Iterator[str]:
    yield from [f"**{_escape_markdown(table.title)}**", ""] if table.title else ()
    alignments = [":--" if index < table.label_column_count else "--:" for index in range(len(table.header))]
    for cells in (map(_escape_markdown, table.header), alignments, *(map(_escape_markdown, row) for row in table.rows)):
        yield f"| {' | '.join(cells)} |"


def _render_latex_table(table: Table) -> Iterator[str]:
    def format_row(cells: list[str]) -> str:
        signed = (
            re.sub("^-", "$-$", cell) if index >= table.label_column_count else cell for index, cell in enumerate(cells)
        )
        return " & ".join(signed) + r" \\"

    columns = (
        "l" * table.label_column_count + "r" * (len(table.header) - table.label_column_count)
        if any(table.header)
        else r"lp{0.7\linewidth}"
    )
    yield from [rf"\noindent\textbf{{{_escape_latex(table.title)}}}", ""] if table.title else ()
    yield from (rf"\noindent\begin{{tabular}}{{{columns}}}", r"\toprule")
    yield from (format_row([*map(_escape_latex, table.header)]), r"\midrule") if any(table.header) else ()
    yield from (format_row([*map(_escape_latex, row)]) for row in table.rows)
    yield from (r"\bottomrule", r"\end{tabular}")


def _render_page(page: Page, escape: Callable[[str], str], render_table: Callable[[Table], Iterator[str]]) -> str:
    blocks = (block for block in page if not (isinstance(block, Text) and block.style == "verbatim"))
    parts = (
        escape(block.text) if isinstance(block, Text) else "\n".join(render_table(_as_table(block))) for block in blocks
    )
    return "\n\n".join(parts) + "\n"


def render_markdown(page: Page) -> str:
    return _render_page(page, _escape_markdown, _render_markdown_table)


def render_latex(page: Page) -> str:
    return _render_page(page, _escape_latex, _render_latex_table)
