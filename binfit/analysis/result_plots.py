"""Plots of a report's tables: intervals, curves over a grid, and posterior draws."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from msgspec import Struct

from binfit.analysis.plot_specs import Layer, Panel, extract_column
from binfit.analysis.reports import EffectRow, EffectsReport, GridRow, ProfileRow
from binfit.arrays import FloatArray
from binfit.errors import UsageError

_MAX_INTERVALS = 40
_MAX_CURVES = 8
_MAX_TERMS = 6


def format_point(point: Mapping[str, float | str]) -> str:
    return ", ".join(f"{name} = {value:{'.6g' if isinstance(value, float) else ''}}" for name, value in point.items())


def get_profile_criterion(row: ProfileRow) -> tuple[str, str]:
    """The name and the label of the field that holds the profiled criterion."""
    key = next(key for key in reversed(row.__struct_fields__) if getattr(row, key) is not None)
    return key, key.replace("_", " ").replace("log ", "log-")


def build_interval_panel(
    title: str, label: str, names: Sequence[str], rows: Sequence[Struct], null: float | None
) -> Panel:
    title += f" (first {_MAX_INTERVALS})" if len(rows) > _MAX_INTERVALS else ""
    estimates, low, high = (extract_column(rows[:_MAX_INTERVALS], key) for key in ("estimate", "conf_low", "conf_high"))
    layers = [] if null is None else [Layer("dashes", np.full(2, null), np.array([-0.5, len(low) - 0.5]))]
    layers.append(Layer("intervals", estimates, np.arange(float(len(low))), low, high, color_index=0))
    return Panel(title, label, "", layers, y_names=names[:_MAX_INTERVALS], x_scale="log" if null == 1 else "linear")


def build_grid_panel(
    title: str, label: str, rows: Sequence[GridRow | EffectRow], key: str, date_names: Collection[str] = ()
) -> Panel:
    """Curves along the numeric variable of `at` with the most values, one for each combination of the others."""
    points = [row.at or {} for row in rows]
    values = {name: list(dict.fromkeys(point[name] for point in points)) for name in points[0]}
    numeric = {name for name in values if name in date_names or not any(isinstance(item, str) for item in values[name])}
    along = max(values, key=lambda name: (name in numeric and len(values[name]) > 2, len(values[name])))
    is_curve, is_date = along in numeric and len(values[along]) > 2, along in date_names
    curves: dict[str, list[int]] = {}
    for index, point in enumerate(points):
        others = {name: value for name, value in point.items() if name != along and len(values[name]) > 1}
        curves.setdefault(format_point(others), []).append(index)
    if len(curves) > _MAX_CURVES:
        raise UsageError(
            f"<option:plot> draws at most {_MAX_CURVES} curves, and these values make {len(curves)}. Ask for fewer."
        )
    layers, columns = [], np.array([extract_column(rows, name) for name in (key, "conf_low", "conf_high")])
    for index, (name, row_indices) in enumerate(curves.items()):
        x_values = [points[row_index][along] for row_index in row_indices]
        if is_curve:
            x = np.array(x_values, "datetime64[s]").astype(float) / 86_400 if is_date else np.array(x_values, float)
        else:
            x = np.array([values[along].index(value) for value in x_values]) + (index - (len(curves) - 1) / 2) * 0.1
        order = np.argsort(x)
        y, low, high = columns[:, row_indices][:, order]
        layer = Layer("points", x[order], y, low, high, name or None, index)
        layers += [layer._replace(kind="band", label=None), layer._replace(kind="line")] if is_curve else [layer]
    names = [] if is_curve else [str(value) for value in values[along]]
    return Panel(title, along, label, layers, names, x_scale="date" if is_curve and is_date else "linear")


def build_effect_panels(report: EffectsReport, date_names: Collection[str]) -> list[Panel]:
    rows, scale, subject, versus = report.effects, report.scale, report.outcome, report.effects[0].versus
    label = {"prediction": subject, "difference": f"change in {subject}"}.get(scale, scale.replace("-", " "))
    label = label if versus is None else f"difference from {format_point(versus)}"
    null = None if scale == "prediction" and versus is None else float("ratio" in scale)
    groups: dict[str, list[EffectRow]] = {}
    for row in rows:
        groups.setdefault(row.term if row.contrast == "prediction" else f"{row.term}: {row.contrast}", []).append(row)
    points = [row.at or {} for row in next(iter(groups.values()))]
    has_curve = any(
        len({point[name] for point in points if name in date_names or not isinstance(point[name], str)}) > 2
        for name in points[0]
    )
    if has_curve and len(groups) <= _MAX_TERMS:
        panels = [build_grid_panel(name, label, group, "estimate", date_names) for name, group in groups.items()]
        null_layers = [] if null is None else [Layer("level", np.zeros(0), np.array([null]))]
        return [panel._replace(layers=[*null_layers, *panel.layers]) for panel in panels]
    names = [" | ".join(filter(None, [name, format_point(row.at or {})])) for name in groups for row in groups[name]]
    title = f"{'Predictions' if scale == 'prediction' else 'Effects'}, with {report.level * 100:g}% intervals"
    return [build_interval_panel(title, label, names, rows, null)]


def build_draw_panels(names: Sequence[str], chains: FloatArray, with_traces: bool) -> list[Panel]:
    """A kernel density of each of the first coefficients and, if `with_traces`, its trace plot."""
    panels = []
    for name, draws in zip(names[: _MAX_TERMS if with_traces else 2 * _MAX_TERMS], chains.transpose(2, 0, 1)):
        low, first_quartile, third_quartile, high = np.quantile(draws, [0.002, 0.25, 0.75, 0.998])
        bandwidth = 0.9 * (third_quartile - first_quartile) / 1.34 * draws.size**-0.2 * 1.3
        counts, edges = np.histogram(draws, 240, (low - 2 * bandwidth, high + 2 * bandwidth))
        x = (edges[1:] + edges[:-1]) / 2
        kernel = np.exp(-0.5 * ((x[:, None] - x) / max(bandwidth, x[1] - x[0])) ** 2)
        density = kernel / kernel[len(x) // 2].sum() @ counts / draws.size / (x[1] - x[0])
        layers = [Layer("band", x, density, 0 * x, density, color_index=0), Layer("line", x, density, color_index=0)]
        panels.append(Panel(name, "coefficient", "density", layers))
        if with_traces:
            steps = np.arange(0, draws.shape[1], draws.shape[1] // 500 + 1)
            layers = [Layer("trace", steps + 1.0, chain[steps], color_index=i) for i, chain in enumerate(draws[:4])]
            panels.append(Panel(f"{name}: trace", "draw", "coefficient", layers))
    return panels
