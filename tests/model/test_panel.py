"""Absorbed effects against the same model with dummies, and instruments against their textbook formulas."""

from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_ndtr, logsumexp, ndtr
from scipy.stats import norm

import binfit
from tests.support import assert_close, assert_close_with_nulls, extract_columns, get_warning_codes, simulate_sample


@pytest.fixture
def panel():
    data = simulate_sample(1, 900)
    data["y"][data["id"] < 3] = 0
    return data | {"fixed": data["id"] % 5}


@pytest.mark.parametrize(
    "options",
    [
        {"model": "lpm", "se": "classical"},
        {"model": "lpm"},
        {"model": "logit"},
        {"model": "probit"},
        {"model": "logit", "se": "hc0"},
        {"model": "probit", "sampling_weights": "z"},
        {"model": "logit", "frequency_weights": "w"},
    ],
    ids=str,
)
@pytest.mark.parametrize("factors", [["id"], ["id", "g"], ["g", "w", "id"]])
def test_absorbing_equals_dummies(tmp_path, panel, options, factors):
    is_linear, path = options["model"] == "lpm", tmp_path / "m.json"
    absorbed = options | {"formula": f"y ~ x + z | {' + '.join(factors)}"}
    dummies = options | {"formula": "y ~ x + z + " + " + ".join(f"factor({name})" for name in factors)}
    if not is_linear:
        absorbed["fe_method"], dummies["drop_separated"] = "uncorrected", True
    result = binfit.fit(panel, **absorbed, save_groups=True)
    expected = binfit.fit(panel, **dummies).coefficients[1:3]
    assert_close(extract_columns(result.coefficients), extract_columns(expected), 1e-7)
    # The rows of groups with a constant outcome count as zero effects.
    weights = panel.get(options.get("sampling_weights") or options.get("frequency_weights"), np.ones(900))
    fraction = 1 if is_linear else weights[panel["id"] >= 3].sum() / weights.sum()
    effects = binfit.effects(panel, **absorbed).effects
    expected = binfit.effects(panel, **dummies, terms=["x", "z"]).effects
    assert_close(extract_columns(effects), extract_columns(expected) * fraction, 1e-7)
    result.save(path)
    predictions = binfit.predict(panel, path), binfit.predict(panel, **dummies, unseen="missing")
    assert_close_with_nulls(
        *(extract_columns(frame, "prediction", allow_null=not is_linear) for frame in predictions), 1e-7
    )
    assert binfit.effects(panel, path).effects.equals(effects)


def test_dropped_groups_and_columns_are_reported(panel):
    result = binfit.fit(panel, "y ~ x + fixed | id")
    expected = {"a constant outcome": {"groups": 3, "rows": sum(panel["id"] < 3)}}
    assert result.to_dict()["statistics"]["groups_dropped"] == expected
    assert result.coefficients["estimate"][1] is None
    assert "fixed: absorbed by id" in result.notes[1]


def test_conditional_logit_equals_enumeration():
    data = simulate_sample(2, 200)
    result = binfit.fit(data, "y ~ x | id")
    groups = [(data["x"][data["id"] == code], data["y"][data["id"] == code]) for code in set(data["id"])]

    def compute_log_likelihood(beta):
        return sum(
            beta * x @ y - logsumexp([beta * sum(subset) for subset in combinations(x, y.sum())]) for x, y in groups
        )

    (estimate, std_error), step = extract_columns(result.coefficients)[0], 1e-3
    left, maximum, right = (compute_log_likelihood(estimate + shift) for shift in (-step, 0, step))
    assert_close(result.statistics.log_likelihood, maximum)
    assert abs(right - left) < 1e-8
    assert_close(std_error, step / np.sqrt(2 * maximum - left - right), 1e-6)


def test_weakly_connected_panel():
    worker = np.repeat(np.arange(2_100), 4)
    firm = worker // 3 + (np.arange(len(worker)) % 12 == 11)
    x = np.random.default_rng(1).normal(size=len(worker))
    data = {"y": 2 * x + np.sin(worker) + firm / 10, "x": x + np.cos(worker) + firm**2 / 1e4}
    result = binfit.fit(data | {"worker": worker, "firm": firm}, "y ~ x | worker + firm", model="ols")
    assert_close(result.coefficients["estimate"].item(), 2)


@pytest.mark.parametrize(
    ("function", "formula", "options", "remedy"),
    [
        (binfit.effects, "y ~ x | id", {}, 'fe_method="corrected"'),
        (binfit.predict, "y ~ x | id", {}, "odds ratios"),
        (binfit.fit, "y ~ x | id + g + w", {}, 'fe_method="uncorrected"'),
        (binfit.fit, "y ~ x | id", {"model": "probit", "where": "z > 4.5"}, 'fe_method="uncorrected"'),
        (binfit.fit, "y ~ 1 | x ~ z", {}, 'model="probit"'),
        (binfit.fit, "y ~ 1 | x + w ~ z", {"model": "lpm"}, "one instrument for each"),
        (binfit.fit, "y ~ x | I(w > 1) ~ z", {"model": "probit"}, 'model="lpm"'),
    ],
)
def test_unsupported_request_names_a_remedy(panel, function, formula, options, remedy):
    with pytest.raises(binfit.InputError, match=remedy):
        function(panel, formula=formula, **options)


@pytest.mark.parametrize(("factors", "model"), [("id", "logit"), ("id + g", "probit")])
def test_separation_with_absorbed_effects(panel, factors, model):
    with pytest.raises(binfit.EstimationError) as error:
        binfit.fit(panel, f"y ~ x + I(y * (z > 4)) | {factors}", model=model)
    assert error.value.kind == "separation"


def test_weak_instruments_give_a_warning(panel):
    assert "weak_instruments" in get_warning_codes(binfit.fit(panel, "y ~ g | x ~ z", model="lpm"))


def test_hansens_j_and_the_conditional_f():
    rng = np.random.default_rng(1)
    z, u = np.column_stack([np.ones(500), rng.normal(size=(500, 3))]), rng.normal(size=500)
    x = np.column_stack([np.ones(500), z[:, 1:] @ rng.normal(size=(3, 2)) + u[:, None] + rng.normal(size=(500, 2))])
    y = x.sum(axis=1) + u * (1 + np.abs(z[:, 1]))
    data = {"y": y, "a": x[:, 1], "b": x[:, 2], "p": z[:, 1], "q": z[:, 2], "r": z[:, 3]}

    def compute_residuals(y, x):
        return y - x @ np.linalg.lstsq(z @ np.linalg.lstsq(z, x)[0], y)[0]

    weight = np.linalg.inv(z.T * compute_residuals(y, x) ** 2 @ z)
    moments = z.T @ (y - x @ np.linalg.solve(x.T @ z @ weight @ z.T @ x, x.T @ z @ weight @ z.T @ y))
    options = {"formula": "y ~ 1 | a + b ~ p + q + r", "model": "ols"}
    assert_close(binfit.fit(data, **options, se="hc0").instrument_tests["statistic"][-1], moments @ weight @ moments)
    residuals = compute_residuals(x[:, 1], x[:, [0, 2]])
    unexplained = np.linalg.lstsq(z, residuals)[1][0]
    expected = (residuals @ residuals - unexplained) / 2 / (unexplained / 496)
    assert_close(binfit.fit(data, **options).instrument_tests["statistic"][0], expected)


def test_instrumented_probit_maximises_statas_likelihood(samples):
    y, hours, age, distance, voucher = np.loadtxt("training.csv", delimiter=",", skiprows=1).T
    x = np.column_stack([y * 0 + 1, age / 40, hours / 40])
    z = np.column_stack([y * 0 + 1, age / 40, distance / 10, voucher])

    def compute_loss(p):
        v, rho = (hours / 40 - z @ p[3:7]) / np.exp(p[7]), np.tanh(p[8])
        return -np.sum(
            log_ndtr((2 * y - 1) * (x @ p[:3] + rho * v) / np.sqrt(1 - rho**2)) + norm.logpdf(v) - p[7] - np.log(40)
        )

    optimum = minimize(compute_loss, np.zeros(9), jac="3-point", options={"gtol": 1e-6})
    steps = 1e-4 * np.eye(9)
    hessian = [
        [sum(i * j * compute_loss(optimum.x + i * a + j * b) for i in (1, -1) for j in (1, -1)) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(np.array(hessian) / 4e-8)))
    result = binfit.fit("training.csv", "employed ~ age | hours ~ distance + voucher", model="probit")
    expected = np.column_stack([optimum.x, errors])[:3]
    assert_close(extract_columns(result.coefficients) * [[1], [40], [40]], expected, 1e-4)
    assert_close([result.statistics.log_likelihood, result.statistics.rho], [-optimum.fun, np.tanh(optimum.x[8])], 1e-5)
    average = binfit.effects("training.csv", result, predictions=True).effects["estimate"].item()
    assert_close(average, ndtr(x @ optimum.x[:3]).mean(), 1e-5)
