"""The typed results of the commands. Field names and their order are those of the JSON.

A field that is None by default is absent from the JSON when it is None. NaN is written as null.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from binfit.analysis.plot_specs import Panel
from binfit.arrays import FloatArray
from binfit.inference.distributions import JointTest
from binfit.messages import Message
from binfit.model.fitted_model import Settings
from binfit.model.saved_model import CovarianceTable, SavedCoefficient, SavedState
from binfit.model.statistics import Statistics

type Point = dict[str, float | str]  # values by variable


class Analysis[R](NamedTuple):
    report: R
    messages: Sequence[Message] = ()
    build_panels: Callable[[], list[Panel]] = list  # called only for a plot


def build_rows[R](row_type: Callable[..., R], columns: Mapping[str, Sequence[Any] | FloatArray]) -> list[R]:
    lists = (column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values())
    return [row_type(**dict(zip(columns, values))) for values in zip(*lists)]


class CoefficientRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str | None = None  # of the model, in a comparison
    term: str
    estimate: float
    std_error: float
    statistic: float | None = None
    p_value: float | None = None
    conf_low: float
    conf_high: float
    odds_ratio: float | None = None
    odds_ratio_low: float | None = None
    odds_ratio_high: float | None = None


class CrudeRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    term: str
    reference: bool
    events: float
    n: float
    estimate: float
    std_error: float
    statistic: float
    p_value: float
    conf_low: float
    conf_high: float
    odds_ratio: float | None = None
    odds_ratio_low: float | None = None
    odds_ratio_high: float | None = None
    adjusted_estimate: float
    adjusted_std_error: float
    adjusted_statistic: float
    adjusted_p_value: float
    adjusted_conf_low: float
    adjusted_conf_high: float
    adjusted_odds_ratio: float | None = None
    adjusted_odds_ratio_low: float | None = None
    adjusted_odds_ratio_high: float | None = None


class HypothesisRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    term: str | None = None
    hypothesis: str | None = None
    statistic: float
    df: int
    df_residual: float | None = None
    p_value: float
    test: str


class ProfileRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    term: str
    value: float
    log_likelihood: float | None = None
    penalised_log_likelihood: float | None = None
    sum_of_squares: float | None = None


class Classification(Struct, frozen=True, kw_only=True, omit_defaults=True):
    true_positive: float
    false_positive: float
    true_negative: float
    false_negative: float
    sensitivity: float
    specificity: float
    accuracy: float


class CalibrationGroup(Struct, frozen=True, kw_only=True, omit_defaults=True):
    n: float
    observed: float
    expected: float


class DiagnosticTest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    test: str | None = None
    statistic: float
    df: int | None = None
    df_residual: float | None = None
    p_value: float
    skewness: float | None = None
    kurtosis: float | None = None
    groups: list[CalibrationGroup] | None = None


class InflationRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    term: str
    vif: float
    df: int
    per_df: float


class InfluenceRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    file: str
    line: int
    residual: float
    leverage: float
    cooks_distance: float


class Diagnostics(Struct, frozen=True, kw_only=True, omit_defaults=True):
    auc: float | None = None
    brier: float | None = None
    classification: Classification | None = None
    tjur_r2: float | None = None
    events_per_coefficient: float | None = None
    mcfadden_r2: float | None = None
    nagelkerke_r2: float | None = None
    hosmer_lemeshow: DiagnosticTest | None = None
    breusch_pagan: DiagnosticTest | None = None
    normality: DiagnosticTest | None = None
    link_test: DiagnosticTest | None = None
    variance_inflation: list[InflationRow] | None = None
    influential: list[InfluenceRow] | None = None


class ModelHeader(Struct, frozen=True, kw_only=True, omit_defaults=True):
    format_version: int
    binfit_version: str
    model: str
    estimator: str
    formula: str
    outcome: str
    event: str | None
    reference_levels: dict[str, str]
    settings: Settings
    level: float


class FitReport(ModelHeader, frozen=True, kw_only=True, omit_defaults=True):
    ci: str
    coefficients: list[CoefficientRow]
    statistics: Statistics
    instrument_tests: list[JointTest] | None = None
    tests: list[HypothesisRow] | None = None
    anova: list[HypothesisRow] | None = None
    crude: list[CrudeRow] | None = None
    profile: list[ProfileRow] | None = None
    diagnostics: Diagnostics | None = None
    covariance: CovarianceTable
    state: SavedState


class EffectRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str | None = None  # of the model, in a comparison
    term: str
    contrast: str
    kind: str
    at: Point | None = None
    versus: Point | None = None
    estimate: float
    std_error: float
    statistic: float | None = None
    p_value: float | None = None
    conf_low: float
    conf_high: float
    probability_positive: float | None = None


class EffectsReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    model: str
    estimator: str
    formula: str
    outcome: str
    event: str | None
    settings: Settings
    scale: str
    at_means: bool
    level: float
    n: int
    effects: list[EffectRow]
    groups: list[EffectRow] | None = None


class SolutionRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    term: str
    probability: float
    estimate: float
    std_error: float
    conf_low: float
    conf_high: float
    at: Point | None = None


class SolutionsReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    outcome: str
    level: float
    solutions: list[SolutionRow]


class ModelRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    model: str
    estimator: str
    formula: str
    n: int
    se: str
    log_likelihood: float | None
    aic: float | None
    bic: float | None
    r2: float | None = None
    pseudo_r2: float | None = None
    elpd_loo: float | None = None
    brier: float
    log_loss: float
    auc: float
    accuracy: float
    mean_squared_error: float | None = None
    below_zero: int | None = None
    above_one: int | None = None
    cv_brier: float | None = None
    cv_log_loss: float | None = None
    cv_auc: float | None = None
    cv_accuracy: float | None = None
    cv_mean_squared_error: float | None = None
    cv_below_zero: int | None = None
    cv_above_one: int | None = None
    in_sample_brier: float | None = None
    in_sample_log_loss: float | None = None
    in_sample_auc: float | None = None
    in_sample_accuracy: float | None = None
    in_sample_mean_squared_error: float | None = None
    in_sample_below_zero: int | None = None
    in_sample_above_one: int | None = None


class NestedTestRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    restricted: str
    full: str
    statistic: float
    df: int
    df_residual: float | None = None
    p_value: float


class AgreementRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    a: str
    b: str
    max_difference: float
    mean_difference: float
    correlation: float
    coefficient_ratio: float | None = None
    theoretical_ratio: float | None = None


class GridRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str | None = None
    at: Point
    prediction: float
    std_error: float | None = None
    conf_low: float | None = None
    conf_high: float | None = None
    held: Point | None = None


class Holdout(Struct, frozen=True, kw_only=True, omit_defaults=True):
    file: str
    n: int


class CompareReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    outcome: str
    event: str | None
    level: float
    models: list[ModelRow]
    coefficients: list[CoefficientRow]
    effects: list[EffectRow]
    tests: list[NestedTestRow]
    agreement: list[AgreementRow]
    scored_n: int | None = None
    exponentiate: bool
    folds: int | None = None
    holdout: Holdout | None = None
    predictions: list[GridRow] | None = None


class PosteriorRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    term: str
    at: Point | None = None
    versus: Point | None = None
    mean: float
    sd: float
    median: float
    conf_low: float
    conf_high: float
    probability_positive: float | None = None
    odds_ratio: float | None = None
    odds_ratio_low: float | None = None
    odds_ratio_high: float | None = None
    rhat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None
    mode: float | None = None
    mle: float | None = None
    successes: int | None = None
    trials: int | None = None
    probability_above: float | None = None


class PriorRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    term: str
    prior: str


class RegressionPosteriorReport(ModelHeader, frozen=True, kw_only=True, omit_defaults=True):
    posterior: list[PosteriorRow]
    priors: list[PriorRow]
    statistics: Statistics
    coefficients: list[SavedCoefficient]
    covariance: CovarianceTable
    state: SavedState


class BetaPrior(Struct, frozen=True, kw_only=True, omit_defaults=True):
    a: float
    b: float


class ThetaRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    at: Point | None = None
    theta: float
    prior: float
    log_likelihood: float
    posterior: float


class PredictiveRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    at: Point | None = None
    successes: int
    probability: float


class ProportionReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    outcome: str
    prior: BetaPrior
    method: str
    level: float
    above: float | None
    posterior: list[PosteriorRow]
    statistics: Statistics
    grid: list[ThetaRow] | None = None
    predictive: list[PredictiveRow] | None = None
    differences: list[PosteriorRow] | None = None


class BinomialReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    theta: float
    predictive: list[PredictiveRow]
