import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from scipy.stats import chi2, jarque_bera, mannwhitneyu

import binfit
from tests.support import assert_close, extract_columns, fit_dense_logit, simulate_sample


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("x", "x + g", 2),
        ("z", "poly(z, 3)", 2),
        ("w", "factor(w)", 1),
        ("x + offset(z)", "x + z", 1),
        ("x | id", "x + z | id", 1),
        ("x", "z + g", None),
        ("ns(z, 3)", "ns(z, 4)", None),
        ("x + offset(z)", "x + g", None),
        ("x", "x", None),
    ],
)
def test_only_nested_models_are_tested(small, large, df):
    result = binfit.compare(simulate_sample(1), [f"y ~ {large}", f"y ~ {small}"])
    assert [test["df"] for test in result.tests.to_dicts()] == ([df] if df else [])
    if df:
        ratio = -2 * np.diff(result.models["log_likelihood"])[0]
        assert_close(extract_columns(result.tests, "statistic", "p_value")[0], [ratio, chi2.sf(ratio, df)])


def test_scores_with_ties():
    data = simulate_sample(2)
    p, y = np.array([data["y"][data["g"] == level].mean() for level in data["g"]]), data["y"]
    auc = mannwhitneyu(p[y == 1], p[y == 0]).statistic / y.sum() / (1 - y).sum()
    expected = [np.mean((p - y) ** 2), -np.log(np.where(y, p, 1 - p)).mean(), auc, np.mean((p >= 0.5) == y)]
    models = binfit.compare(data, "y ~ g").models
    assert_close(extract_columns(models, "brier", "log_loss", "auc", "accuracy"), [expected] * 3)
    test = binfit.fit(data, "y ~ g", diagnostics=True).diagnostics.hosmer_lemeshow
    assert not test.statistic or test.statistic < 1e-12


def test_normality_statistic_equals_jarque_bera():
    data = simulate_sample(2)
    diagnostics = binfit.fit(data, "z ~ 1", model="ols", diagnostics=True).diagnostics
    assert_close(diagnostics.normality.statistic, jarque_bera(data["z"]).statistic)


@pytest.mark.parametrize(("group_size", "options"), [(1, {"cv": 60}), (6, {"cv": 10, "cluster": "id"})])
def test_leave_one_out_equals_refitting(group_size, options):
    data = simulate_sample(3, 60) | {"id": np.arange(60) // group_size}
    x, y, groups = np.column_stack([np.ones(60), data["x"]]), data["y"], data["id"]
    masks = (groups == group for group in np.unique(groups))
    p = np.concatenate([expit(x[mask] @ fit_dense_logit(x[~mask], y[~mask])[:, 0]) for mask in masks])
    result = binfit.compare(data, "y ~ scale(x)", model="logit", **options)
    assert_close(result.models["cv_brier"].item(), np.mean((p - y) ** 2))


def test_counts_are_split_like_their_rows():
    result = binfit.compare({"y": [3, 5], "n": [10, 8], "x": [0, 1]}, "y ~ x", trials="n", cv=18)
    expected = (3 * (7 / 9) ** 2 + 7 * (3 / 9) ** 2 + 5 * (3 / 7) ** 2 + 3 * (5 / 7) ** 2) / 18
    assert_close(extract_columns(result.models, "cv_brier"), expected)


def test_holdout_score_equals_score_of_predictions(tmp_path):
    data, holdout = simulate_sample(4), pl.DataFrame(simulate_sample(5))
    holdout.write_csv(holdout_path := tmp_path / "holdout.csv")
    binfit.fit(data, "y ~ x").save(model_path := tmp_path / "model.json")
    brier = ((binfit.predict(holdout, model_path)["prediction"] - holdout["y"]) ** 2).mean()
    for source in (holdout, holdout_path):
        assert_close(binfit.compare(data, "y ~ x", model="logit", holdout=source).models["brier"].item(), brier)
    assert binfit.compare(holdout, from_=model_path).models["brier", "aic"].rows() == [(pytest.approx(brier), None)]


def test_lpm_predictions_outside_unit_interval_are_reported(samples):
    result = binfit.compare("menarche.csv", "menarche ~ age", trials="total", at={"age": [9, 13]})
    assert result.models["log_loss", "below_zero", "above_one"].row(0) == (None, 376, 1049)
    assert result.agreement["coefficient_ratio"][2] == pytest.approx(1.6320 / 0.9078, abs=1e-3)
    assert result.predictions["prediction"][0] < 0
    assert "outside (0, 1)" in result.render()


def test_all_models_share_their_rows_and_outcome(samples):
    assert set(binfit.compare("survey.csv", ["voted ~ age", "voted ~ income"]).models["n"]) == {1430}
    with pytest.raises(binfit.InputError, check=lambda error: error.kind == "outcome"):
        binfit.compare("survey.csv", ["voted ~ age", "female ~ age"])


def test_exponentiate_prints_odds_ratio_with_woolf_interval(samples):
    cells = np.array([527, 1816 - 527, 741, 1784 - 741])
    expected = np.exp(np.log(cells) @ [1, -1, -1, 1] + np.array([0, -1.959964, 1.959964]) * np.sqrt(sum(1 / cells)))
    result = binfit.compare("protest.csv", "support_protest ~ VIOLENT", model="logit", exponentiate=True)
    *_, estimate_line, interval_line = result.render(table="coefficients").split("\n\n")[0].strip().splitlines()
    printed = [estimate_line.split()[-1], *interval_line.strip(" ()").split(",")]
    assert_close([*map(float, printed)], expected, 1e-3)
