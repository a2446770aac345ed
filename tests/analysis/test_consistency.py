"""One estimate has one value and one test, whichever command or parameterization gives it."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

import binfit
from binfit.analysis.folds import permute_indices
from tests.support import assert_close, extract_columns, simulate_sample

DATA = pl.DataFrame(simulate_sample(1))


@pytest.mark.parametrize("model", ["logit", "lpm"])
@pytest.mark.parametrize("terms", ["0 + g + x + factor(w)", '0 + x + I(1 * (g == "a")) + I(1 * (g != "a"))'])
def test_crude_without_intercept(model, terms):
    crude = binfit.fit(DATA, f"y ~ {terms}", model=model, crude=True).crude.filter(term="x")
    assert_close(extract_columns(crude), extract_columns(binfit.fit(DATA, "y ~ x", model=model).coefficients[1:]))


def test_breusch_pagan_without_intercept():
    results = (binfit.fit(DATA, formula, model="lpm", diagnostics=True) for formula in ("y ~ 0 + g + x", "y ~ g + x"))
    tests = (result.diagnostics.breusch_pagan for result in results)
    assert_close(*((test.statistic, test.df) for test in tests))


@pytest.mark.parametrize(
    ("terms", "adjusted"),
    [("x * g + z", {"z", "x:g[b]", "x:g[c]"}), ("x + I(x^2) + z", {"z"}), ("x + z + I(x * z) + w", {"w", "I(x * z)"})],
)
def test_conditional_coefficient_is_not_called_adjusted(terms, adjusted):
    crude = binfit.fit(DATA, f"y ~ {terms}", crude=True).crude
    assert set(crude.drop_nulls("adjusted_estimate")["term"]) == adjusted


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"at_means": True, "scale": "marginal-odds-ratio"}, 1),
        ({"model": "lpm"}, 0),
        ({"model": "lpm", "change": 1, "cluster": "id"}, 0),
    ],
)
def test_difference_of_equal_effects_has_no_test(options, expected):
    effects = binfit.effects(DATA, formula="y ~ x + z + g", by="w", difference=True, **options).effects
    assert set(effects["estimate", "p_value"].rows()) == {(expected, None)}


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | g", "y ~ 1 | x ~ I(x + z)"])
@pytest.mark.parametrize(
    "options", [{}, {"se": "classical"}, {"cluster": "id"}, {"frequency_weights": "w"}, {"sampling_weights": "z"}]
)
def test_lpm_effect_has_the_coefficients_test(formula, options):
    arguments = {"data": simulate_sample(1, 60), "formula": formula, "model": "lpm", **options}
    keys = ("estimate", "p_value", "conf_low", "conf_high")
    expected = extract_columns(binfit.fit(**arguments).coefficients[-1:], *keys)
    assert_close(extract_columns(binfit.effects(**arguments).effects, *keys), expected, 1e-7)


@pytest.mark.parametrize("model", ["logit", "probit", "cloglog"])
def test_average_probability_has_a_logit_interval(model):
    effects = binfit.effects({"y": [1] + [0] * 49}, model, formula="y ~ 1", predictions=True).effects
    margin = norm.ppf(0.975) * np.sqrt(1 + 1 / 49)
    expected = expit(logit(0.02) + np.array([[-margin, margin]]))
    assert_close(extract_columns(effects, "conf_low", "conf_high"), expected, 1e-7)


def test_reference_of_an_expression():
    arguments = {"data": DATA, "formula": "y ~ factor(ifelse(z > 4, 2, z > 2), ref=2)", "model": "lpm"}
    effects = binfit.effects(**arguments).effects
    assert effects["contrast"].to_list() == ["0 - 2", "1 - 2"]
    assert_close(extract_columns(effects), extract_columns(binfit.fit(**arguments).coefficients[1:]))


def test_joint_likelihoods_of_different_variables_are_not_compared(samples):
    def compute_aics(formula):
        return binfit.compare("training.csv", ["employed ~ 1 | hours ~ distance", formula], model="probit").models[
            "aic"
        ]

    assert compute_aics("employed ~ 1 | I(hours / 10) ~ distance").to_list() == [None, None]
    assert (compute_aics("employed ~ age | hours ~ distance").to_numpy() > 0).all()


def test_predictions_below_zero_are_counted_in_rows():
    data = DATA.with_columns(y=(pl.col("x") > 0.5).cast(int))
    arguments = {"data": data, "formula": "y ~ x", "model": "lpm", "sampling_weights": "z"}
    expected = (binfit.predict(**arguments)["prediction"] < 0).sum()
    assert binfit.compare(**arguments).models["below_zero"].item() == expected > 0


def test_folds_depend_only_on_row_order(samples, request):
    DATA.write_csv("d.csv")
    DATA.write_parquet("d.parquet")
    DATA[:100].write_csv("a.csv")
    DATA[100:].write_csv("b.csv")
    Path("blank.csv").write_text(Path("d.csv").read_text().replace("\n", "\n\n"))

    def compute_score(source, **options):
        return binfit.compare(source, "y ~ x + g", model="logit", cv=5, **options).models["cv_brier"].item()

    expected = compute_score("d.csv")
    repeated = DATA[np.repeat(np.arange(300), DATA["w"])]
    assert_close(compute_score("d.csv", frequency_weights="w"), compute_score(repeated))
    assert compute_score("d.csv", seed=2) != pytest.approx(expected)
    request.getfixturevalue("small_chunks")
    sources = (DATA, "d.csv", "d.parquet", ["a.csv", "b.csv"], "blank.csv")
    assert_close([compute_score(source) for source in sources], expected)


@pytest.mark.parametrize("size", [1, 2, 17, 1_000, 4_097])
def test_index_permutation_is_a_bijection(size):
    keys = np.random.default_rng(size).integers(0, 1 << 63, 6).astype(np.uint64)
    assert sorted(permute_indices(np.arange(size), size, keys)) == list(range(size))


def test_holdout_without_events_is_refused(samples):
    DATA.with_columns(y=0).write_csv("holdout.csv")
    with pytest.raises(binfit.InputError, match=r"holdout\.csv has no events"):
        binfit.compare(DATA, "y ~ x", holdout="holdout.csv")
