import json

import numpy as np
import pytest
from scipy.special import expit

import binfit
from tests.support import assert_close, extract_columns, simulate_sample


def compute_design_matrix(data, result, directory):
    """Column j is the linear predictor of `result` with its coefficients replaced by the jth unit vector."""
    document, columns, path = result.to_dict(), [], directory / "unit.json"
    for unit_vector in np.eye(result.coefficients.height):
        for row, value in zip(document["coefficients"], unit_vector):
            row["estimate"] = value
        path.write_text(json.dumps(document))
        columns.append(binfit.predict(data, path, scale="link")["prediction"].to_numpy())
    return np.transpose(columns)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    "terms", ["poly(z, 3) * x", "ns(z, 3) + x:z", "bs(z, 4)", "log(z) * g", "I(sqrt(z) * x) + scale(z)"]
)
def test_slopes_equal_high_order_differences(tmp_path, terms, unit):
    data = simulate_sample(1)
    data["z"] *= unit
    result = binfit.fit(data, f"y ~ {terms}")
    beta, step = result.coefficients["estimate"].to_numpy(), 1e-4 * unit
    slope, gradient = 0, 0
    for shift, weight in ((-2, 1), (-1, -8), (1, 8), (2, -1)):
        x = compute_design_matrix(data | {"z": data["z"] + shift * step}, result, tmp_path)
        p = expit(x @ beta)
        slope = slope + weight * p.mean() / (12 * step)
        gradient = gradient + weight * (p * (1 - p)) @ x / (12 * step * len(p))
    expected = [slope, np.sqrt(gradient @ result.covariance.matrix @ gradient)]
    assert_close(extract_columns(binfit.effects(data, result, terms="z").effects)[0], expected, 1e-6)


@pytest.mark.parametrize("model", ["logit", "probit", "cloglog", "lpm"])
def test_many_levels_equal_one_level_at_a_time(samples, model):
    def predict_at(districts):
        options = {"formula": "voted ~ age + factor(district)", "predictions": True, "by": "female"}
        return binfit.effects("survey.csv", model, at={"district": districts}, **options).effects.to_dicts()

    all_rows = predict_at(range(1, 41))
    for district in (1, 17, 40):
        rows = [row for row in all_rows if row["at"]["district"] == district]
        assert_close(extract_columns(rows), extract_columns(predict_at(district)))


@pytest.mark.parametrize(
    ("term", "contrasts"),
    [
        ("factor(w)", ["2 - 1", "3 - 1"]),
        ("factor(w, ref=3)", ["1 - 3", "2 - 3"]),
        ("cut(z, c(0, 2, 4, 9))", ["(2,4] - (0,2]", "(4,9] - (0,2]"]),
        ("I(z > 3)", ["true - false"]),
        ('I(g == "b")', ["true - false"]),
    ],
)
def test_discrete_terms_get_contrasts(term, contrasts):
    arguments = {"data": simulate_sample(2), "formula": f"y ~ {term}", "model": "lpm"}
    effects = binfit.effects(**arguments).effects
    assert effects["contrast"].to_list() == contrasts
    assert_close(extract_columns(effects), extract_columns(binfit.fit(**arguments).coefficients[1:]))


def test_ratios_of_a_two_by_two_table(samples):
    a, b, c, d = 527, 1816 - 527, 741, 1784 - 741
    for scale, ratio, variance in (
        ("ratio", a / (a + b) / (c / (c + d)), 1 / a - 1 / (a + b) + 1 / c - 1 / (c + d)),
        ("marginal-odds-ratio", a * d / (b * c), 1 / a + 1 / b + 1 / c + 1 / d),
    ):
        effects = binfit.effects("protest.csv", "probit", formula="support_protest ~ VIOLENT", scale=scale).effects
        expected = [ratio, np.log(ratio) / np.sqrt(variance)]
        assert_close(extract_columns(effects, "estimate", "statistic")[0], expected, 1e-8)


def test_at_means_uses_the_means_of_each_group():
    data = simulate_sample(3)
    effects = binfit.effects(data, "y ~ x + z", at_means=True, by="g", predictions=True).effects
    predictions = binfit.predict(data, "y ~ x + z", at={name: data[name][data["g"] == "b"].mean() for name in "xz"})
    assert_close(extract_columns(effects[1]), extract_columns(predictions, "prediction", "std_error"))


def test_grouping_does_not_change_the_fit(samples):
    grouped, pooled = (
        extract_columns(binfit.effects("survey.csv", "voted ~ age", at={"age": 30}, predictions=True, by=by).effects)
        for by in ("education", None)
    )
    assert_close(grouped, np.tile(pooled, (3, 1)))


def test_filter_that_differs_from_the_fit_is_reported(samples):
    result = binfit.fit("survey.csv", "voted ~ age", where="female == 1")
    assert any("--where 'female == 1'" in note for note in binfit.effects("survey.csv", result).notes)
    assert not binfit.effects("survey.csv", result, where="female == 1").notes
    assert binfit.effects({"age": [20, 30]}, result).n == 2


def test_first_effect_is_described_in_a_sentence(samples):
    text = " ".join(binfit.effects("protest.csv", "support_protest ~ VIOLENT").render().split())
    assert (
        "VIOLENT = 1 rather than 0 is associated with Pr(support_protest = 1) being 12.5 percentage points lower."
        in text
    )
