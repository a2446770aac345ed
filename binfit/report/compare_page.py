"""The page of `compare`: a regression table with one column for each model."""

from collections.abc import Sequence

from binfit.analysis.reports import CoefficientRow, CompareReport, EffectRow, GridRow, ModelRow
from binfit.analysis.result_plots import format_point
from binfit.report.page import (
    Field,
    KeyValueList,
    Page,
    Table,
    Text,
    build_table,
    format_integer,
    format_number,
    format_ratio,
    format_statistic,
    is_known,
    make_test_fields,
    make_text_field,
)

_STATISTIC_FIELDS = [
    Field("n", "Observations", format_integer),
    Field("log_likelihood", "Log-likelihood", format_statistic),
    Field("aic", "AIC", format_statistic),
    Field("bic", "BIC", format_statistic),
    Field("elpd_loo", "Leave-one-out elpd", format_statistic),
    Field("r2", "R²"),
    Field("pseudo_r2", "McFadden's R²"),
]
_SCORE_FIELDS = [
    Field("mean_squared_error", "mean squared error"),
    Field("brier", "Brier score"),
    Field("log_loss", "log loss"),
    Field("auc", "AUC"),
    Field("accuracy", "accuracy at 0.5"),
    Field("below_zero", "predictions below 0", format_integer),
    Field("above_one", "predictions above 1", format_integer),
]


def build_compare_page(report: CompareReport) -> Page:
    pairs = [(row.name, f"{row.formula}   ({row.model}, {_describe_uncertainty(row)})") for row in report.models]
    title = (
        f"Odds ratios ({report.level * 100:g}% intervals)" if report.exponentiate else "Coefficients (standard errors)"
    )
    page: Page = [Text(f"Models of {report.outcome}", "bold"), KeyValueList("formulas", pairs)]
    page.append(_pivot_by_model(report, "coefficients", title, "Term", report.coefficients))
    if report.effects:
        title = "Average marginal effects (standard errors), comparable across models"
        page.append(_pivot_by_model(report, "effects", title, "Variable", report.effects))
    page += _build_statistics_page(report.models, report.holdout is not None)
    if report.tests:
        labels = [make_text_field("restricted", "Restricted"), make_text_field("full", "Full")]
        page.append(build_table("tests", "Likelihood-ratio tests", report.tests, labels, make_test_fields("χ²")))
    if rows := report.agreement:
        labels = [make_text_field("a", "Model"), make_text_field("b", "Against")]
        fields = [Field("max_difference", "Largest gap"), Field("mean_difference", "Mean gap")]
        fields.append(Field("correlation", "Correlation"))
        page.append(build_table("agreement", "Agreement of predictions", rows, labels, fields))
        if ratios := ", ".join(f"{row.coefficient_ratio:.2f}" for row in rows if row.coefficient_ratio is not None):
            page.append(Text(f"Logit over probit coefficients: {ratios} at the median; in theory about π/√3 = 1.81."))
    if report.predictions:
        page.append(_pivot_by_model(report, "predictions", "Predictions (standard errors)", "At", report.predictions))
    return page


def _describe_uncertainty(row: ModelRow) -> str:
    return "posterior" if row.estimator in ("mcmc", "laplace") else f"{row.se} errors"


def _format_estimate(row: CoefficientRow | EffectRow | GridRow, exponentiate: bool) -> tuple[str, str, str]:
    """The row's label, its estimate, and its standard error or interval."""
    if isinstance(row, GridRow):
        return format_point(row.at), format_number(row.prediction), format_number(row.std_error)
    if isinstance(row, EffectRow):
        return f"{row.term}: {row.contrast}", format_number(row.estimate), format_number(row.std_error)
    if exponentiate and is_known(row.estimate):
        interval = f"{format_ratio(row.odds_ratio_low)}, {format_ratio(row.odds_ratio_high)}"
        return row.term, format_ratio(row.odds_ratio), interval
    return row.term, format_number(row.estimate), format_number(row.std_error)


def _pivot_by_model(
    report: CompareReport, name: str, title: str, label_title: str, rows: Sequence[CoefficientRow | EffectRow | GridRow]
) -> Table:
    model_names = [model.name for model in report.models]
    cells: dict[str, dict[str | None, tuple[str, str]]] = {}
    for row in rows:
        label, estimate, uncertainty = _format_estimate(row, report.exponentiate)
        cells.setdefault(label, {})[row.name] = (estimate or "none", uncertainty and f"({uncertainty})")
    lines = [
        ["" if index else label, *(by_model.get(model_name, ("", ""))[index] for model_name in model_names)]
        for label, by_model in cells.items()
        for index in (0, 1)
    ]
    return Table(name, title, [label_title, *model_names], [line for line in lines if any(line)])


def _build_statistics_page(models: Sequence[ModelRow], has_holdout: bool) -> Page:
    fields = list(_STATISTIC_FIELDS)
    for prefix, title in (("in_sample_", ""), ("", "Holdout " * has_holdout), ("cv_", "Cross-validated ")):
        for key, name, formatter in _SCORE_FIELDS[: -2 if prefix else None]:
            fields.append(Field(f"{prefix}{key}", title + name if title else name[0].upper() + name[1:], formatter))
    lines = [[field.title, *cells] for field in fields if any(cells := [field.format_cell(row) for row in models])]
    page: Page = [Table("models", "Fit", ["", *(row.name for row in models)], lines)]
    if names := ", ".join(row.name for row in models if _is_log_loss_undefined(row)):
        page.append(Text(f"No log loss for {names}: some predictions lie outside (0, 1).", "dim"))
    return page


def _is_log_loss_undefined(row: ModelRow) -> bool:
    scores = (row.brier, row.log_loss), (row.cv_brier, row.cv_log_loss)
    return any(is_known(brier) and not is_known(log_loss) for brier, log_loss in scores)
