"""Independent Student-t priors (normal, Cauchy and flat are its limits) on the centered model's coefficients."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray
from binfit.errors import UsageError, quote_text, suggest_choice

DEFAULT_SCALE = 2.5
_CALL = re.compile(r"\s*([a-z_]+)\s*(?:\(([^()]*)\))?\s*", re.IGNORECASE)
_USAGE = "normal(MEAN, SD), student_t(DF, MEAN, SCALE), cauchy(MEAN, SCALE) or flat"


class Prior(NamedTuple):
    df: float
    location: float
    scale: float

    def __str__(self) -> str:
        arguments = f"{self.location:.6g}, {self.scale:.4g}"
        if math.isinf(self.scale):
            return "flat"
        if math.isinf(self.df):
            return f"normal({arguments})"
        return f"cauchy({arguments})" if self.df == 1 else f"student_t({self.df:g}, {arguments})"


def parse_call(text: str) -> tuple[str, list[float]]:
    """Parse `name(number, ...)`. The name is empty if `text` is malformed or a number is not finite."""
    if match := _CALL.fullmatch(text):
        try:
            numbers = [float(part) for part in match[2].split(",")] if match[2] else []
        except ValueError:
            return "", []
        if all(abs(number) < 1e100 for number in numbers):
            return match[1].lower(), numbers
    return "", []


def parse_prior(text: str) -> tuple[str | None, Prior]:
    """Parse `[TERM=]DISTRIBUTION` into the term, or None, and its prior. Raises UsageError if `text` is invalid."""
    term, _, call = text.rpartition("=")
    match parse_call(call):
        case "flat", []:
            prior = Prior(math.inf, 0, math.inf)
        case "normal", [location, scale]:
            prior = Prior(math.inf, location, scale)
        case "cauchy", [location, scale]:
            prior = Prior(1, location, scale)
        case "student_t", [df, location, scale]:
            prior = Prior(df, location, scale)
        case _:
            raise UsageError(f"<option:prior> {quote_text(text)} must be {_USAGE}, optionally prefixed by TERM=.")
    if prior.scale < 1e-100 or prior.df <= 0:
        raise UsageError(f"<option:prior> {quote_text(text)}: the scale and the degrees of freedom must be positive.")
    return term.strip() or None, prior


def assign_priors(
    texts: Sequence[str], columns: Mapping[str, Sequence[int]], column_scales: FloatArray, intercept: bool
) -> list[Prior]:
    """One prior per column, from `texts` or else a normal scaled by `spreads`.

    `columns` maps each term or column name to its indices; the more specific name takes precedence. Raises UsageError
    for an unknown or repeated name.
    """
    priors = [Prior(math.inf, 0, DEFAULT_SCALE / column_scale) for column_scale in column_scales.tolist()]
    priors_by_term: dict[str | None, Prior] = {}
    for term, prior in map(parse_prior, texts):
        if term in priors_by_term:
            raise UsageError(f"<option:prior> is given twice for {quote_text(term) if term else 'every slope'}.")
        if term is not None and term not in columns:
            raise UsageError(
                f"<option:prior> names {quote_text(term)}, which is not a term. {suggest_choice(term, columns)}"
            )
        priors_by_term[term] = prior
    for term in sorted(priors_by_term, key=lambda term: -math.inf if term is None else -len(columns[term])):
        for column in range(int(intercept), len(priors)) if term is None else columns[term]:
            priors[column] = priors_by_term[term]
    return priors


class Priors(NamedTuple):
    df: FloatArray
    location: FloatArray
    scale: FloatArray

    @staticmethod
    def from_priors(priors: Sequence[Prior]) -> Priors:
        return Priors(*np.array(priors, float).T)

    def compute_precision(self, gamma: FloatArray) -> FloatArray:
        """The negated slope of the log density over γ − location; it also bounds the curvature."""
        squared = ((gamma - self.location) / self.scale) ** 2
        return np.asarray((1 + 1 / self.df) / (1 + squared / self.df) / self.scale**2)

    def compute_log_density(self, gamma: FloatArray) -> FloatArray:
        squared = ((gamma - self.location) / self.scale) ** 2
        is_heavy_tailed = np.isfinite(self.df)
        if is_heavy_tailed.any():
            squared[..., is_heavy_tailed] = (self.df[is_heavy_tailed] + 1) * np.log1p(
                squared[..., is_heavy_tailed] / self.df[is_heavy_tailed]
            )
        return np.asarray(-squared.sum(axis=-1) / 2)

    def compute_gradient(self, gamma: FloatArray) -> FloatArray:
        return np.asarray(self.compute_precision(gamma) * (self.location - gamma))
