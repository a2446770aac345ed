"""Analyses of a model with absorbed effects equal those of the model with dummies, on the informative rows."""

import numpy as np
import polars as pl
import pytest

import binfit
from tests.support import assert_close, extract_columns, get_warning_codes, simulate_sample


@pytest.fixture
def panel(samples):
    data = simulate_sample(1, 900)
    data["y"][data["id"] < 10] = 0
    return data | {"fixed": data["id"] % 5, "name": [f"person{code}" for code in data["id"]]}


@pytest.mark.parametrize("weights", [{}, {"frequency_weights": "w"}, {"sampling_weights": "z"}], ids=str)
def test_dropped_groups_are_not_scored(panel, weights):
    absorbed = {"formula": "y ~ x | id", "model": "probit", "fe_method": "uncorrected", **weights}
    dummies = {"formula": "y ~ x + factor(id)", "model": "probit", "where": "id >= 10", **weights}
    keys = "brier", "log_loss", "auc", "accuracy"
    expected = extract_columns(binfit.compare(panel, **dummies).models, *keys)
    binfit.fit(panel, **absorbed).save("m.json")
    for source in (absorbed, {"from_": "m.json"}):
        assert_close(extract_columns(binfit.compare(panel, **source).models, *keys), expected, 1e-7)
    diagnostics = (binfit.fit(panel, **options, diagnostics=True).diagnostics for options in (absorbed, dummies))
    assert_close(*([scores.auc, scores.brier, scores.tjur_r2] for scores in diagnostics), 1e-7)


@pytest.mark.parametrize("model", ["logit", "probit"])
def test_crude_counts_informative_rows(panel, model):
    crude = binfit.fit(panel, "y ~ x + g + fixed | id", model=model, crude=True).crude
    assert crude.filter(term="g[b]")["n"].item() == np.sum((panel["g"] == "b") & (panel["id"] >= 10))
    assert crude.filter(term="fixed")["estimate"].item() is None
    expected = binfit.fit(panel, "y ~ x | id", model=model).coefficients
    assert_close(extract_columns(crude.filter(term="x")), extract_columns(expected))


@pytest.mark.parametrize("se", ["classical", "hc0"])
def test_overidentification_equals_first_differences(se):
    a, b, v, u = np.random.default_rng(1).normal(size=(4, 300, 2))
    columns = {"a": a, "b": b, "x": a + b + v, "y": a + b + v + u + 0.1 * a}
    levels = {name: values.ravel() for name, values in columns.items()}
    levels |= {"id": np.arange(600) // 2, "t": np.arange(600) % 2}
    differences = {name: values[:, 1] - values[:, 0] for name, values in columns.items()}
    actual = binfit.fit(levels, "y ~ 1 | id + t | x ~ a + b", model="ols", se=se).instrument_tests
    expected = binfit.fit(differences, "y ~ 1 | x ~ a + b", model="ols", se=se).instrument_tests
    assert_close(actual["statistic"][-1], expected["statistic"][-1], 1e-7)


@pytest.mark.parametrize("method", ["uncorrected", "conditional"])
def test_counts_have_grouped_df_and_dispersion(method):
    rng = np.random.default_rng(1)
    data = {
        "k": rng.binomial(12, rng.beta(2, 2, 80)),
        "n": [12] * 80,
        "x": rng.normal(size=80),
        "id": np.arange(80) // 4,
    }
    absorbed = binfit.fit(data, "k ~ x | id", trials="n", fe_method=method)
    dummies = binfit.fit(data, "k ~ x + factor(id)", trials="n")
    keys = ["dispersion", *["df_residual", "deviance", "aic"] * (method == "uncorrected")]
    assert_close(*([getattr(result.statistics, key) for key in keys] for result in (absorbed, dummies)), 1e-7)
    assert "overdispersion" in get_warning_codes(absorbed)


@pytest.mark.parametrize("model", ["probit", "lpm"])
@pytest.mark.parametrize("factors", ["id", "id + g"])
def test_saved_model_with_absorbed_column_accepts_its_data(panel, model, factors):
    binfit.fit(panel, f"y ~ x + fixed | {factors}", model=model, save_groups=True).save("m.json")
    expected = binfit.effects(panel, model, formula=f"y ~ x | {factors}").effects
    assert_close(extract_columns(binfit.effects(panel, "m.json", terms="x").effects), extract_columns(expected), 1e-7)
    is_null = binfit.predict(panel, "m.json")["prediction"].is_null()
    assert is_null.to_list() == ((panel["id"] < 10) & (model != "lpm")).tolist()


@pytest.mark.parametrize("model", ["probit", "lpm"])
@pytest.mark.parametrize("terms", ["x + x:fixed", "x * fixed", "x + x:factor(fixed)"])
def test_effect_of_absorbed_variable_is_null(panel, model, terms):
    result = binfit.effects(panel, model, formula=f"y ~ {terms} | id")
    assert set(result.effects.select("term", pl.col("estimate").is_null()).rows()) == {("x", False), ("fixed", True)}
    assert "not_identified" in get_warning_codes(result)


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [("z | id", "poly(z, 3) | name", 2), ("x + offset(z) | id", "x + z | id", 1), ("x | id", "z + g | id", None)],
)
@pytest.mark.parametrize("method", ["conditional", "uncorrected"])
def test_nesting_is_judged_by_span(panel, small, large, df, method):
    result = binfit.compare(panel, [f"y ~ {small}", f"y ~ {large}"], fe_method=method)
    assert [test["df"] for test in result.tests.to_dicts()] == ([df] if df else [])


@pytest.mark.parametrize(
    ("effects", "model"),
    [("| person + year", "lpm"), ("| person", "logit"), ("+ factor(person) + factor(year)", "lpm")],
)
def test_explicit_reference_is_the_dropped_column(samples, effects, model):
    data = pl.read_csv("panel.csv").with_columns(ever=pl.col("person") % 7 / 3)
    explicit = " + ".join(f"I(ever * (year == {year}))" for year in range(2010, 2022) if year != 2011)
    actual, expected = (
        binfit.fit(data, f"union ~ {terms} {effects}", model=model).coefficients.filter(
            pl.col("term").str.contains("ever")
        )
        for terms in ("ever:factor(year, ref=2011)", explicit)
    )
    assert actual.filter(pl.col("estimate").is_null())["term"].item() == "ever:factor(year, ref=2011)[2011]"
    assert_close(extract_columns(actual[1:]), extract_columns(expected), 1e-7)


def test_group_ids_are_saved_only_on_request(panel):
    options = {"formula": "y ~ x + fixed | name", "model": "lpm", "cluster": "name"}
    for function in (binfit.fit, binfit.effects, binfit.compare):
        assert "person1" not in function(panel, **options).render("json")
    result = binfit.fit(panel, **options, output="m.json")
    assert np.shape(result.to_dict()["state"]["aliases"]) == (1, 2)
    for request in ({"data": panel}, {"at": {"name": "person1"}}, {"solve": "x", "at": {"name": "person1"}}):
        with pytest.raises(binfit.InputError, match="save_groups") as error:
            binfit.predict(model="m.json", **request)
        assert error.value.kind == "groups_not_saved"
    assert "person1" in binfit.fit(panel, **options, save_groups=True).render("json")
    for formula in ("y ~ x", "y ~ x | id"):
        with pytest.raises(binfit.InputError, match="save_groups"):
            binfit.fit(panel, formula, save_groups=True)


def test_corrected_effect_ignores_uninformative_groups(panel):
    """The total effect is that of the informative rows, so only the divisor changes."""
    options = {"formula": "y ~ x + g | id", "model": "probit"}
    expected = extract_columns(binfit.effects(panel, **options, where="id >= 10").effects) * np.mean(panel["id"] >= 10)
    assert_close(extract_columns(binfit.effects(panel, **options).effects), expected, 1e-7)
