"""Render a page as an HTML fragment for notebooks. All text is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

from binfit.report.page import KeyValueList, Page, Table, Text, escape_control_characters


def render_html(page: Page) -> str:
    return "\n".join(['<div class="binfit">', *map(_render_block, page), "</div>"]) + "\n"


def _escape_html(text: str) -> str:
    """Jupyter would typeset the text between two dollar signs as mathematics, unless an element separates them."""
    return escape(escape_control_characters(text)).replace("$", "<span>$</span>")


def _render_block(block: Text | KeyValueList | Table) -> str:
    if isinstance(block, Table):
        return _render_table(block.title, block.header, block.rows, block.label_column_count)
    if isinstance(block, KeyValueList):
        return _render_table(block.title, (), block.pairs, 2)
    if block.style == "verbatim":
        return f"<pre>{'\n'.join(map(_escape_html, block.text.split('\n')))}</pre>"
    style = {"bold": ' style="font-weight: bold"', "dim": ' style="opacity: 0.7"'}.get(block.style, "")
    return f"<p{style}>{_escape_html(block.text)}</p>"


def _render_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], label_column_count: int) -> str:
    def render_row(tag: str, cells: Sequence[str]) -> str:
        alignments = ("left" if index < label_column_count else "right" for index in range(len(cells)))
        elements = (
            f'<{tag} style="text-align: {side}">{_escape_html(cell)}</{tag}>' for side, cell in zip(alignments, cells)
        )
        return f"<tr>{''.join(elements)}</tr>"

    caption = [f'<caption style="caption-side: top; text-align: left">{_escape_html(title)}</caption>'] if title else []
    head = [f"<thead>{render_row('th', header)}</thead>"] if header else []
    return "\n".join(
        ["<table>", *caption, *head, "<tbody>", *(render_row("td", row) for row in rows), "</tbody>", "</table>"]
    )
