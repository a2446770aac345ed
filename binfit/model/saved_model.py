"""The saved model's schema: the keys of a result's JSON from which the model is restored."""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from binfit.inference.wald import Covariance
from binfit.messages import WarningRecord, list_warnings
from binfit.model.fitted_model import FittedModel, Settings
from binfit.model.statistics import Statistics

FORMAT_VERSION = 2

type _Int64 = Annotated[int, Meta(ge=0, le=2**62)]


class SavedVariable(Struct, frozen=True):
    kind: Literal["number", "date", "logical", "text"]
    typical: float | str
    low: float | None
    high: float | None
    is_binary: bool
    levels: dict[str, float | str] | None


class SavedFactor(Struct, frozen=True):
    levels: list[tuple[str, ...]]  # of each crossed column
    cells: list[_Int64]
    effects: np.ndarray
    parts: list[_Int64] | None  # the connected components


class SavedState(Struct, frozen=True, kw_only=True):
    outcome_kind: Literal["binary", "counts", "continuous"]
    non_event: str | None
    df: Annotated[float, Meta(ge=1, lt=1e30)] | None
    dot: tuple[str, ...] | None
    shadowed: tuple[str, ...]
    warnings: list[WarningRecord]
    variables: dict[str, SavedVariable]
    transforms: dict[str, dict[str, tuple[float, ...]]]
    levels: dict[str, Annotated[tuple[str, ...], Meta(min_length=2)]]
    aliases: np.ndarray
    factored_covariance: Covariance | None
    bread: Covariance | Literal["covariance"] | None
    absorbed: list[SavedFactor]
    draws: np.ndarray | None


class CovarianceTable(Struct, frozen=True):
    terms: list[str]
    matrix: Any  # null where a coefficient has no standard error


class SavedCoefficient(Struct, frozen=True):
    term: str
    estimate: float | None


class SavedModel(Struct, frozen=True, kw_only=True):
    format_version: Annotated[int, Meta(ge=1)]
    model: str
    estimator: str
    formula: str
    event: str | None
    settings: Settings
    coefficients: list[SavedCoefficient]
    statistics: Statistics
    covariance: CovarianceTable
    state: SavedState


def build_covariance_table(model: FittedModel) -> CovarianceTable:
    matrix, kept = model.covariance.matrix, model.kept
    if model.covariance.single_cluster:
        is_unknown = np.isnan(model.covariance.diagonal)
        matrix = np.where(is_unknown | is_unknown[:, None], np.nan, matrix)
    terms = [model.spec.columns[column] for column in kept]
    return CovarianceTable(terms, matrix if len(kept) == len(matrix) else matrix[np.ix_(kept, kept)])


def build_saved_state(model: FittedModel, save_groups: bool = False) -> SavedState:
    """The absorbed groups' ids and effects can identify people, so they are included only with `save_groups`."""
    spec, covariance, count = model.spec, model.covariance, len(model.spec.columns)
    factors = model.absorbed if save_groups else ()
    effects = np.split(
        model.coefficients[count:], np.cumsum([len(factor.keys) for factor in factors], dtype=np.intp)[:-1]
    )
    outcome_kind: Any = model.outcome.kind
    return SavedState(
        outcome_kind=outcome_kind,
        non_event=model.outcome.non_event,
        df=model.df,
        dot=spec.formula.dot_columns,
        shadowed=spec.formula.shadowed,
        warnings=list_warnings(model.warnings),
        variables={name: SavedVariable(**variable._asdict()) for name, variable in spec.variables.items()},
        transforms={text: dict(state) for text, state in spec.states.items()},
        levels={text: levels.labels for text, levels in spec.levels.items()},
        aliases=model.aliases if save_groups else model.aliases[:, :count],
        factored_covariance=None if covariance.loadings is None and covariance.single_cluster is None else covariance,
        bread="covariance" if model.bread is covariance else model.bread,
        absorbed=[
            SavedFactor(
                [grouping.levels.labels for grouping in factor.groupings],
                factor.keys.tolist(),
                factor_effects,
                None if factor.components is None else factor.components.tolist(),
            )
            for factor, factor_effects in zip(factors, effects)
        ],
        draws=model.draws,
    )
