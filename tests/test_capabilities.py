"""Every registered estimator, with each kind of weights, covariance and command, is refused or invariant."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from scipy.special import expit

import binfit
from binfit.estimators.capabilities import Capability
from binfit.estimators.registry import ESTIMATORS, Estimator
from tests.support import assert_close, extract_columns

# Each value holds the keywords, and the capability that they need.
WEIGHTS = {
    "unweighted": ({}, None),
    "frequency": ({"frequency_weights": "w"}, Capability.FREQUENCY_WEIGHTS),
    "sampling": ({"sampling_weights": "w"}, Capability.SAMPLING_WEIGHTS),
    "counts": ({"trials": "trials"}, Capability.COUNTS),
}
COVARIANCES = {
    "default": ({}, None),
    "robust": ({"se": "robust"}, Capability.SCORES),
    "hc0": ({"se": "hc0"}, Capability.SCORES),
    "hc2": ({"se": "hc2"}, Capability.LEVERAGE),
    "hc3": ({"se": "hc3"}, Capability.LEVERAGE),
    "cluster": ({"cluster": "region"}, Capability.SCORES),
    "two_way": ({"cluster": ["region", "unit"]}, Capability.SCORES),
}
COMMANDS = {"fit": None, "predict": Capability.PREDICTIONS, "effects": Capability.PREDICTIONS, "compare": None}
SLOPES = ["x", "d"]
TOLERANCE = 1e-6  # of the iterative solvers and projections


@cache
def simulate_panel():
    """12 units in 6 regions. Every unit has both outcomes, and one weight, as a conditional logit requires."""
    rng, unit = np.random.default_rng(5), np.repeat(np.arange(12), 16)
    x, z, noise = rng.normal(size=(3, len(unit)))
    d = z + 0.6 * noise
    probability = expit(0.6 * x - 0.4 * d + rng.normal(0, 0.3, 12)[unit])
    trials = rng.integers(1, 4, len(unit))
    columns = {"x": x, "z": z, "d": d, "g": rng.choice(["a", "b"], len(unit)), "unit": unit, "region": unit // 2}
    outcomes = {"y": rng.binomial(1, probability), "successes": rng.binomial(trials, probability), "trials": trials}
    return pl.DataFrame(columns | outcomes | {"w": 1 + unit % 2})


def repeat_rows(frame, column):
    return frame.with_columns(copy=pl.int_ranges(column)).explode("copy")


class Request(NamedTuple):
    estimator: Estimator
    weights: str
    covariance: str
    command: str

    @property
    def is_bayesian(self):
        return self.estimator.method_option == "command:posterior"

    def build_formula(self, prefix="", absorb=True):
        absorbed, instruments = self.estimator.has_absorbed, self.estimator.has_instruments
        terms = f"{prefix}x + g{'' if instruments else ' + d'}"
        terms += (" | unit" if absorb else " + factor(unit)") * absorbed + " | d ~ z" * instruments
        return f"{'successes' if self.weights == 'counts' else 'y'} ~ {terms}"

    def build_keywords(self):
        model = "probit" if "probit" in self.estimator.models else self.estimator.models[0]  # a non-canonical link
        keywords = {"model": model} | WEIGHTS[self.weights][0] | COVARIANCES[self.covariance][0]
        if self.is_bayesian:
            return keywords | {"method": self.estimator.method, "draws": 2_000}
        name, _, value = self.estimator.method_option.partition("=")
        return keywords | ({name: value or True} if name else {})

    def fit_model(self, data, formula, **keywords):
        return (binfit.posterior if self.is_bayesian else binfit.fit)(data, formula, **self.build_keywords() | keywords)

    def compute_results(self, data, formula=None, model=None):
        """The estimates and their standard errors, from `formula` or from a fitted `model`."""
        formula = formula or self.build_formula()
        if self.command == "fit":
            result = self.fit_model(data, formula)
            return extract_slopes(result.posterior if self.is_bayesian else result.coefficients)
        if self.is_bayesian and model is None:
            model = self.fit_model(data, formula)
        source = {"formula": formula, **self.build_keywords()} if model is None else {"from_": model}
        if self.command == "effects":
            return extract_columns(binfit.effects(data, terms=SLOPES, **source).effects)
        if self.command == "compare":
            return extract_slopes(binfit.compare(data, **source).coefficients)
        grid = {"x": [-1, 1], "d": 0.5, "g": "a"} | ({"unit": 3} if self.estimator.has_absorbed else {})
        return binfit.predict(data if model is None else None, at=grid, **source).select("prediction").to_numpy()

    def assert_equivalent(self, actual, expected):
        if self.estimator.method == "mcmc":  # rounding sends the chains apart, so allow the Monte Carlo error
            np.testing.assert_allclose(actual, expected, atol=0.03)
        else:
            assert_close(actual, expected, TOLERANCE)


def extract_slopes(coefficients):
    rows = coefficients.filter(pl.col("term").is_in(SLOPES))
    return extract_columns(rows.rename({"mean": "estimate", "sd": "std_error"}, strict=False))


def check_weights(request, data, expected):
    unweighted = request._replace(weights="unweighted")
    if request.weights == "frequency":
        request.assert_equivalent(unweighted.compute_results(repeat_rows(data, "w")), expected)
    elif request.weights == "sampling":
        request.assert_equivalent(request.compute_results(data.with_columns(pl.col("w") * 7.5)), expected)
    elif request.weights == "counts":
        rows = repeat_rows(data, "trials").with_columns(y=(pl.col("copy") < pl.col("successes")).cast(int))
        # The robust standard errors of a binomial fit take a row of counts as one unit, as R's sandwich does.
        is_grouped = request.covariance in ("robust", "hc0", "hc2", "hc3") and "lpm" not in request.estimator.models
        columns = slice(1 if is_grouped else None)
        request.assert_equivalent(unweighted.compute_results(rows)[:, columns], expected[:, columns])


def check_parameterization(request, data, expected):
    estimator = request.estimator
    if not estimator.has_absorbed and not request.is_bayesian:  # a prior depends on the parameterization
        request.assert_equivalent(request.compute_results(data, request.build_formula("0 + ")), expected)
    is_exact = estimator.has_capability(Capability.LEAST_SQUARES) or estimator.method == "uncorrected"
    if estimator.has_absorbed and is_exact:
        pooled = request._replace(estimator=replace(estimator, method_option=""))
        actual = pooled.compute_results(data, request.build_formula(absorb=False))
        # Clustered standard errors do not count the absorbed effects that are nested in the clusters.
        columns = slice(1 if request.covariance in ("cluster", "two_way") else None)
        request.assert_equivalent(actual[:, columns], expected[:, columns])


def check_saved_model(request, data, expected, path):
    keywords = {"save_groups": True} if request.estimator.has_capability(Capability.GROUP_EFFECTS) else {}
    fitted = request.fit_model(data, request.build_formula(), **keywords)
    fitted.save(path)
    request.assert_equivalent(request.compute_results(data, model=binfit.load_model(path)), expected)
    if request.command == "effects" and fitted.model == "lpm":
        assert_close(expected, extract_slopes(fitted.coefficients), TOLERANCE)


def get_estimator_id(estimator):
    return estimator.name + "-absorbed" * estimator.has_absorbed


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=get_estimator_id)
def test_combination_is_refused_or_invariant(estimator, weights, covariance, command, tmp_path):
    request, data = Request(estimator, weights, covariance, command), simulate_panel()
    needed = {WEIGHTS[weights][1], COVARIANCES[covariance][1], COMMANDS[command]} - {None}
    if not needed <= estimator.capabilities:
        with pytest.raises(binfit.InputError) as error:
            request.compute_results(data)
        assert error.value.status == 2
        return
    expected = request.compute_results(data)
    data.sample(fraction=1, shuffle=True, seed=1).write_parquet(tmp_path / "shuffled.parquet")
    request.assert_equivalent(request.compute_results(tmp_path / "shuffled.parquet"), expected)
    check_weights(request, data, expected)
    check_parameterization(request, data, expected)
    if command != "fit":
        check_saved_model(request, data, expected, tmp_path / "model.json")


@pytest.mark.parametrize("weights", ["unweighted", "frequency", "counts"])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=get_estimator_id)
def test_holdout_of_the_fitted_rows_is_refused_or_gives_the_in_sample_score(estimator, weights):
    request, data = Request(estimator, weights, "default", "compare"), simulate_panel()
    model = request.fit_model(data, request.build_formula())
    if not estimator.has_capability(Capability.OUT_OF_SAMPLE):
        with pytest.raises(binfit.InputError):
            binfit.compare(data, from_=model, holdout=data)
        return
    scores = binfit.compare(data, from_=model, holdout=data).models
    assert_close(scores["brier"], scores["in_sample_brier"])
