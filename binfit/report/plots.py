"""Render panels as a PNG, SVG or PDF figure."""

import io
import math
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from binfit.analysis.plot_specs import Layer, Panel
from binfit.report.page import escape_control_characters

# The colorblind-safe Okabe-Ito palette; line styles distinguish series in grayscale.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933")
_LINE_STYLES = ("-", (0, (6, 1.5)), (0, (1.5, 1.2)), (0, (5, 1.2, 1.2, 1.2)))
_MARKERS = "osD^vP*X"
_GRAY = "#555555"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is literal
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.hashsalt": "binfit",
    "pdf.fonttype": 42,
}
_REPRODUCIBLE_METADATA: dict[str, dict[str, Any]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_RENDER_LOCK = threading.Lock()  # rc_context and catch_warnings swap process-wide state


def render_figure(panels: Sequence[Panel], file_format: str) -> bytes:
    """Render `panels` in the file format `kind`: png, svg or pdf."""
    column_count = 1 if len(panels) == 1 else 3 if len(panels) == 5 else 2
    row_count = math.ceil(len(panels) / column_count)
    height = max(
        4.0 if row_count == 1 else 3.2 if row_count == 2 else 1.9,
        0.9 + 0.2 * max(len(panel.y_names) for panel in panels),
    )
    with _RENDER_LOCK, matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(
            figsize=(6.4 if column_count == 1 else 4.8 * column_count, height * row_count), layout="constrained"
        )
        for index, panel in enumerate(panels):
            _draw_panel(figure.add_subplot(row_count, column_count, index + 1), panel)
        image = io.BytesIO()
        figure.savefig(image, format=file_format, dpi=150, metadata=_REPRODUCIBLE_METADATA[file_format])
    return image.getvalue()


def _draw_panel(axes: Axes, panel: Panel) -> None:
    artists = [(_draw_layer(axes, layer), layer) for layer in panel.layers]
    axes.set(
        title=escape_control_characters(panel.title),
        xlabel=escape_control_characters(panel.x_label),
        ylabel=escape_control_characters(panel.y_label),
    )
    axes.locator_params("x", nbins=6)
    if panel.x_names:
        is_rotated = sum(map(len, panel.x_names)) > 50
        names = [escape_control_characters(name) for name in panel.x_names]
        axes.set_xticks(range(len(names)), names, rotation=40 * is_rotated, ha="right" if is_rotated else "center")
        axes.set_xlim(-0.6, len(names) - 0.4)
    if panel.y_names:
        axes.set_yticks(range(len(panel.y_names)), [escape_control_characters(name) for name in panel.y_names])
        axes.set_ylim(len(panel.y_names) - 0.5, -0.5)
    if panel.x_scale == "log":
        axes.set_xscale("log")
        decades = float(np.ptp(np.log10(axes.get_xlim())))
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1,) if decades > 2.5 else (1, 2, 5) if decades > 0.8 else np.arange(1, 10, 0.5).tolist())
        )
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    elif panel.x_scale == "date":
        axes.xaxis_date()
        axes.tick_params("x", labelrotation=30)
    if legend_entries := [
        (artist, escape_control_characters(layer.label))
        for artist, layer in artists
        if layer.label and layer.kind != "mark"
    ]:
        axes.set_ymargin(0.25 if panel.x_names else axes.get_ymargin())
        axes.legend(*zip(*legend_entries))


def _draw_layer(axes: Axes, layer: Layer) -> Any:
    kind, x, y, low, high, color_index = layer.kind, layer.x, layer.y, layer.low, layer.high, layer.color_index
    color = _GRAY if color_index is None else _COLORS[color_index % len(_COLORS)]
    if kind in ("line", "dashes", "trace"):
        line_style: Any = (
            "--"
            if kind == "dashes"
            else "-"
            if kind == "trace"
            else _LINE_STYLES[(color_index or 0) % len(_LINE_STYLES)]
        )
        width = 0.4 if kind == "trace" else 1.0 if kind == "dashes" or color_index is None else 1.7
        return axes.plot(x, y, color=color, linestyle=line_style, linewidth=width, zorder=3 + (color_index is None))[0]
    if kind == "band":
        return axes.fill_between(
            x, y if low is None else low, y if high is None else high, color=color, alpha=0.18, linewidth=0
        )
    if kind == "cloud":
        return axes.scatter(x, y, 9, color, alpha=min(0.6, max(0.12, 60 / max(len(x), 1))), linewidths=0)
    if kind == "bars":
        return axes.bar(x, y, 0.7, color=color, alpha=0.25 if color_index is None else 0.8)
    if kind == "level":
        return axes.axhline(y[0], color=color, linewidth=0.8, linestyle="--")
    if kind == "outside":
        bottom, top = axes.get_ylim()
        spans = [
            axes.axhspan(*bounds, color=_GRAY, alpha=0.12, linewidth=0)
            for bounds in ((y[0] - 1e3, y[0]), (y[1], y[1] + 1e3))
        ]
        axes.set_ylim(min(bottom, y[0] - 0.05), max(top, y[1] + 0.05))
        return spans[0]
    if kind == "mark":
        offset = (-4, 3 - 11 * (len(axes.texts) % 2))  # alternate, so that adjacent labels do not overlap
        axes.annotate(
            escape_control_characters(layer.label or ""),
            (x[0], y[0]),
            offset,
            textcoords="offset points",
            fontsize=8,
            ha="right",
        )
    center = x if kind == "intervals" else y
    error_lengths = None if low is None or high is None else np.maximum([center - low, high - center], 0)
    errors: dict[str, Any] = {"xerr" if kind == "intervals" else "yerr": error_lengths}
    return axes.errorbar(
        x, y, fmt=_MARKERS[(color_index or 0) % len(_MARKERS)], color=color, markersize=4, elinewidth=1.2, **errors
    )
