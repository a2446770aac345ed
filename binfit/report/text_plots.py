"""Render a panel as text, for terminals."""

import threading

import numpy as np
import plotext

from binfit.analysis.plot_specs import Panel
from binfit.arrays import FloatArray
from binfit.report.page import escape_control_characters

_MARKERS = "*o+x#%@="
_RENDER_LOCK = threading.Lock()  # plotext is not thread-safe


def render_text_plot(panel: Panel, width: int) -> str:
    """Render `panel` in `width` columns. Series differ by marker, not color, so the output can be piped."""
    with _RENDER_LOCK:
        return _render_panel(panel, width)


def _render_panel(panel: Panel, width: int) -> str:
    # A separate terminal has its own figure and size limits, so the caller's plotext state is preserved.
    figure, legend = type(plotext.terminal)().limit(False, False)._master, []
    figure.plot_size(width, len(panel.y_names) + 4 if panel.y_names else 22)
    y_sign = -1 if panel.y_names else 1
    is_single_series = (
        len({layer.color_index for layer in panel.layers if layer.kind in ("line", "dashes")} - {None}) < 2
    )

    def draw_series(x: FloatArray, y: FloatArray, marker: str, is_connected: bool) -> None:
        x = np.log10(x) if panel.x_scale == "log" else 1970 + x / 365.2425 if panel.x_scale == "date" else x
        if (is_finite := np.isfinite(x) & np.isfinite(y)).any():
            figure.draw(
                figure.signal(x[is_finite].tolist(), (y_sign * y[is_finite]).tolist(), marker=marker).lines(
                    is_connected
                )
            )

    for layer in sorted(panel.layers, key=lambda layer: layer.color_index is not None):
        kind, x, y, low, high, color_index = layer.kind, layer.x, layer.y, layer.low, layer.high, layer.color_index
        marker = "·" if color_index is None else _MARKERS[color_index % len(_MARKERS)]
        if kind in ("line", "dashes", "trace"):
            marker = "braille" if is_single_series and kind == "line" and color_index is not None else marker
            draw_series(x, y, marker, True)
        elif kind in ("points", "intervals", "bars", "mark") or (kind == "cloud" and color_index is not None):
            for bounds, point_x, point_y in (
                zip(np.column_stack([low, high]), x, y) if low is not None and high is not None else ()
            ):
                if kind == "intervals":
                    draw_series(bounds, np.full(2, point_y), "─", True)
                else:
                    draw_series(np.full(2, point_x), bounds, "│", True)
            draw_series(x, y, marker := "●" if kind == "intervals" else marker, False)
        else:
            for level in y.tolist() if kind in ("level", "outside") else ():
                figure.line(level)
            continue
        if layer.label and kind != "mark":
            legend.append(f"{'⠒⠒' if marker == 'braille' else 2 * marker} {escape_control_characters(layer.label)}")
    if panel.y_names:
        figure.ruler("y").ticks(
            [-row for row in range(len(panel.y_names))], [escape_control_characters(name) for name in panel.y_names]
        )
        figure.ruler("y").lim(0.5 - len(panel.y_names), 0.5)
        figure.ruler("y").alignment("edge")
    if panel.x_names:
        figure.ruler("x").ticks(
            list(range(len(panel.x_names))), [escape_control_characters(name) for name in panel.x_names]
        )
    figure.label(escape_control_characters(("log10 of " if panel.x_scale == "log" else "") + panel.x_label), "x")
    lines = [
        escape_control_characters(panel.title),
        *figure.build().string(colorless=True).splitlines(),
        "   ".join(legend),
    ]
    return "\n".join(line.rstrip() for line in lines).rstrip() + "\n"
