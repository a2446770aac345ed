"""Figures that follow from published tables or in closed form."""

import pytest

import binfit
from tests.support import assert_close

PROTEST_FORMULA = "support_protest ~ VIOLENT"


def test_protest_table(cli):
    table = cli.get_text(f"fit protest.csv -f '{PROTEST_FORMULA}'")
    for figure in ("Pr(support_protest = 1)", "-0.3419", "-0.5526", "4671", "4609", "4613"):
        assert figure in table


@pytest.mark.parametrize("model", ["logit", "probit", "cloglog", "lpm"])
def test_saturated_model_gives_the_observed_proportions(samples, model):
    arguments = {"data": "protest.csv", "formula": PROTEST_FORMULA, "model": model}
    assert_close(binfit.predict(at={"VIOLENT": [0, 1]}, **arguments)["prediction"], [741 / 1784, 527 / 1816])
    assert binfit.effects(**arguments).effects["estimate"].item() == pytest.approx(-0.1251605, abs=5e-8)


def test_median_age_at_menarche(samples):
    (row,) = binfit.predict("menarche.csv", "menarche ~ age", trials="total", solve="age").to_dicts()
    assert (round(row["estimate"], 3), round(row["std_error"], 3)) == (13.007, 0.039)


def test_poll_posterior():
    (exact,) = binfit.posterior(successes=902, trials=1243).posterior.to_dicts()
    assert (round(exact["mean"], 4), round(exact["mle"], 4)) == (0.7253, 0.7257)
    assert binfit.posterior(successes=902, trials=1243, grid=101).posterior["mode"].item() == 0.73


def test_sum_of_squares_along_a_slope():
    result = binfit.fit({"x": [1, 2, 3], "y": [1, 2, 3]}, "y ~ 0 + x", model="ols", profile={"x": [-1, 0, 1, 2]})
    assert result.profile["sum_of_squares"].to_list() == pytest.approx([56, 14, 0, 14])
    assert result.coefficients["p_value"].item() is None


@pytest.mark.parametrize(
    ("path", "formula", "model", "expected"),
    [
        ("lead.csv", "high ~ lead", "logit", [-1.516, 0.0027]),
        ("subscription.csv", "purchase ~ fee", "lpm", [1.65, -0.05]),
    ],
)
def test_simulated_samples_are_near_their_equations(samples, path, formula, model, expected):
    assert_close(binfit.fit(path, formula, model=model).coefficients["estimate"], expected, 0.03)
