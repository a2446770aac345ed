"""The table of coefficients."""

import numpy as np

from binfit.analysis.result import Row, records
from binfit.arrays import Floats
from binfit.inference.wald import draw_columns, wald_columns
from binfit.model.model import Model


def coefficient_columns(model: Model, level: float) -> dict[str, Floats]:
    """A dropped column is NaN throughout."""
    size = len(model.spec.columns)
    if model.draws is None:
        columns = wald_columns(model.beta[:size].copy(), model.coefficient_variances, level, model.df)
    else:
        columns = draw_columns(model.draws.T, level) | {"estimate": model.beta.copy()}
    for values in columns.values():
        values[model.dropped] = np.nan
    return columns


def coefficient_rows(model: Model, columns: dict[str, Floats]) -> list[Row]:
    odds = odds_ratios(columns["estimate"], columns) if model.name == "logit" else {}
    return records({"term": model.spec.columns, **columns, **odds})


def odds_ratios(estimates: Floats, columns: dict[str, Floats]) -> dict[str, Floats]:
    logs = {"odds_ratio": estimates, "odds_ratio_low": columns["conf_low"], "odds_ratio_high": columns["conf_high"]}
    return {key: np.exp(values) for key, values in logs.items()}
