"""The pages of `effects`, and of `predict` with `solve`."""

from collections.abc import Sequence

from binfit.analysis.reports import EffectRow, EffectsReport, SolutionsReport
from binfit.analysis.result_plots import format_point
from binfit.report.fit_page import MODEL_TITLES, describe_standard_errors
from binfit.report.page import (
    Field,
    KeyValueList,
    Page,
    Table,
    Text,
    add_intervals,
    build_table,
    format_integer,
    format_number,
    format_p_value,
    format_ratio,
    is_known,
    make_interval_fields,
    make_text_field,
)

_SCALE_PHRASES = {
    "difference": "effects on",
    "ratio": "ratios of",
    "marginal-odds-ratio": "marginal odds ratios of",
    "elasticity": "elasticities of",
    "prediction": "predictions of",
}
_CONTRAST_LEGEND = {
    "dy/dx": "dy/dx is the slope per unit",
    "ey/ex": "ey/ex is the % change per 1%",
    "centred sd": "centred sd goes from mean - sd/2 to mean + sd/2",
    "step ": "step N goes from x to x + N",
}


def build_effects_page(report: EffectsReport) -> Page:
    rows, subject = report.effects, f"{_SCALE_PHRASES[report.scale]} {report.outcome}"
    heading = f"{subject[0].upper()}{subject[1:]}, at the means" if report.at_means else f"Average {subject}"
    legend = [text for prefix, text in _CONTRAST_LEGEND.items() if any(row.contrast.startswith(prefix) for row in rows)]
    pairs = [
        ("Model", f"{MODEL_TITLES[report.model]}: {report.formula}"),
        ("Observations", format_integer(report.n)),
        ("Intervals", "credible, from the posterior's draws")
        if report.estimator in ("mcmc", "laplace")
        else ("Std. errors", describe_standard_errors(report.settings, {})),
        *([("Contrasts", "; ".join(legend))] if legend else []),
    ]
    page: Page = [Text(heading, "bold"), KeyValueList("model", pairs)]
    title = ""
    if report.groups:
        page.append(_build_effects_table(report, "groups", "By group", report.groups))
        title = f"{'Ratios to' if 'ratio' in report.scale else 'Differences from'} {format_point(rows[0].versus or {})}"
    page.append(_build_effects_table(report, "effects", title, rows))
    return page + _interpret_effect(report, (report.groups or rows)[0])


def _build_effects_table(report: EffectsReport, name: str, title: str, rows: Sequence[EffectRow]) -> Table:
    is_prediction, is_ratio = report.scale == "prediction", "ratio" in report.scale
    has_null = not is_prediction or rows[0].versus is not None
    labels = [
        make_text_field("term", "Variable"),
        make_text_field("contrast", "Level" if is_prediction else "Contrast"),
    ]
    formatter = format_ratio if is_ratio else format_number
    fields = [Field("estimate", "Estimate", lambda value: formatter(value) or "none"), Field("std_error", "Std. error")]
    if has_null:
        fields += [Field("p_value", "p", format_p_value), Field("probability_positive", f"Pr(>{int(is_ratio)})")]
    fields += make_interval_fields(report.level, formatter=formatter)
    table = build_table(name, title, rows, [] if rows[0].contrast == "prediction" else labels, fields)
    return add_intervals(table, rows, "estimate", float(is_ratio) if has_null else None)


def _interpret_effect(report: EffectsReport, row: EffectRow) -> Page:
    """A sentence that states `row` as an association."""
    value, subject, kind = row.estimate, report.outcome, row.kind
    if not is_known(value):
        return []
    scope = ("At the means" if report.at_means else "On average") + (
        f", where {format_point(row.at)}" if row.at else ""
    )
    if kind == "prediction":
        level = "" if row.contrast == kind else f" for {row.term} = {row.contrast}"
        return [Text(f"{scope}, the model predicts {subject} at {format_number(value)}{level}.")]
    direction = "higher" if value >= 0 else "lower"
    if "ratio" in kind:
        outcome = f"{format_ratio(value)} times the {'odds of ' if 'odds' in kind else ''}{subject}"
    elif kind == "elasticity":
        outcome = f"{subject} being {abs(value):.3g}% {direction}"
    elif report.model == "ols":
        outcome = f"{subject} being {abs(value):.4g} {direction}"
    else:
        outcome = f"{subject} being {100 * abs(value):.3g} percentage points {direction}"
    return [Text(f"{scope}, {_describe_contrast(row.term, row.contrast, kind)} is associated with {outcome}.")]


def _describe_contrast(term: str, contrast: str, kind: str) -> str:
    if contrast in ("dy/dx", "ey/ex"):
        return f"{'each unit' if contrast == 'dy/dx' else '1%'} more of {term}"
    if contrast == "centred sd":
        return f"{term} one sd higher"
    high, _, low = contrast.partition(" / " if "ratio" in kind else " - ")
    return f"{term} = {high} rather than {low}" if low else f"a {contrast.replace(' ', ' of ')} in {term}"


def build_solutions_page(report: SolutionsReport) -> Page:
    rows = report.solutions
    fields = [Field("estimate", rows[0].term), Field("std_error", "Std. error"), *make_interval_fields(report.level)]
    title = f"The {rows[0].term} at which {report.outcome} reaches each probability"
    return [build_table("solutions", title, rows, [make_text_field("probability", "Probability")], fields)]
