import mpmath
import numpy as np
import pytest
from scipy.special import expit

import binfit
from tests.support import assert_close, extract_columns, fit_dense_logit


def test_raw_polynomial_equals_centred_polynomial(tmp_path):
    rng = np.random.default_rng(1)
    year = rng.integers(2000, 2021, 2_000)
    data = {"y": (rng.random(2_000) < expit(1 - ((year - 2010) / 7) ** 2)) * 1, "year": year, "t": year - 2010}
    raw, centred = formulas = [f"y ~ {name} + I({name}^2) + I({name}^3)" for name in ("year", "t")]
    assert_close(*(extract_columns(binfit.fit(data, formula).coefficients[-1:]) for formula in formulas), 1e-7)
    assert_close(*(extract_columns(binfit.effects(data, formula).effects) for formula in formulas), 1e-6)
    binfit.fit(data, raw).save(path := tmp_path / "model.json")
    predictions = (binfit.predict(data, model) for model in (path, centred))
    assert_close(*(extract_columns(frame, "prediction", "std_error") for frame in predictions), 1e-6)


@pytest.mark.parametrize(("link", "outlier"), [("logit", 80.0), ("probit", 80.0), ("cloglog", -80.0)])
def test_a_misclassified_row_far_in_the_tail(link, outlier):
    x, y, n = [-1, -1, 1, 1, outlier], [0, 1, 0, 1, int(outlier < 0)], [900_000, 100_000, 100_000, 900_000, 1]
    result = binfit.fit({"x": np.array(x), "y": y, "n": n}, "y ~ x", frequency_weights="n", model=link)
    a, b = result.coefficients["estimate"]
    assert abs(a + b * outlier) > 40
    cdf = {
        "logit": lambda e: 1 / (1 + mpmath.exp(-e)),
        "probit": mpmath.ncdf,
        "cloglog": lambda e: -mpmath.expm1(-mpmath.exp(e)),
    }[link]

    def compute_log_likelihood(a, b):
        probabilities = (
            cdf(a + b * value) if outcome else 1 - cdf(a + b * value) if link == "cloglog" else cdf(-a - b * value)
            for value, outcome in zip(x, y)
        )
        return sum(count * mpmath.log(probability) for count, probability in zip(n, probabilities))

    with mpmath.workdps(50):
        exact = mpmath.findroot(
            lambda a, b: [mpmath.diff(compute_log_likelihood, (a, b), order) for order in ((1, 0), (0, 1))], (a, b)
        )
        np.testing.assert_allclose([a, b], [*map(float, exact)], atol=1e-12)
        assert_close(result.statistics.log_likelihood, float(compute_log_likelihood(*exact)), 1e-12)


def test_twenty_events_in_a_million_rows(cli, monkeypatch):
    monkeypatch.setattr("binfit.readers.byte_stream.CHUNK_BYTES", 1 << 18)
    x = np.random.default_rng(1).normal(size=1_000_000).round(2)
    y = np.zeros(len(x), int)
    y[np.flatnonzero(x > 1)[-20:]] = 1
    cli.write_csv({"y": y, "x": x})
    assert_close(
        extract_columns(cli.get_json("fit d.csv -f 'y ~ x'")["coefficients"]),
        fit_dense_logit(np.column_stack([np.ones(len(x)), x]), y),
        1e-8,
    )


def test_level_with_one_row():
    data = {"y": [0, 1, 0, 1, 1, 1], "g": list("aaabbc")}
    with pytest.raises(binfit.EstimationError, match="3 of 6 rows", check=lambda error: error.kind == "separation"):
        binfit.fit(data, "y ~ g")
    assert_close(binfit.fit(data, "y ~ g", model="lpm", se="classical").coefficients["estimate"], [1 / 3, 2 / 3, 2 / 3])
    assert any("leverage of 1" in note for note in binfit.fit(data, "y ~ g", model="lpm").notes)


def test_extreme_but_finite_fit_is_not_refused():
    x = np.r_[np.linspace(-50, 50, 400), -0.01, 0.01]
    y = np.r_[x[:400] > 0, 1, 0] * 1
    coefficients = binfit.fit({"x": x, "y": y}, "y ~ 0 + x").coefficients
    assert_close(extract_columns(coefficients), fit_dense_logit(x[:, None], y), 1e-8)
