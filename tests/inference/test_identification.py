"""Robust standard errors are null exactly where removing one cluster, or one row, loses the estimate."""

from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import null_space

from tests.support import get_warning_codes, same, values

ESTIMATORS = [
    "-f 'y ~ x + treat + factor(state) + factor(year)'",
    "-f 'y ~ x + treat + factor(state) + factor(year)' -m probit --firth",
    "-f 'y ~ x + treat + factor(state) + factor(year)' -m lpm --sampling-weights w",
    "-f 'y ~ x + treat | state'",
    "-f 'y ~ x + treat | state + year' -m lpm --frequency-weights w",
    "-f 'y ~ x + treat | state + year' -m probit",
    "-f 'y ~ x + treat | state + year' --fe-method uncorrected --sampling-weights w",
    "-f 'y ~ treat | x ~ z' -m lpm",
    "-f 'y ~ treat | x ~ z' -m probit",
    "-f 'y ~ treat | state + year | x ~ z' -m lpm",
]


def simulate_states(treated_states):
    rng = np.random.default_rng(1)
    state, year = np.repeat(np.arange(32), 40), np.tile(np.arange(4), 320)
    z = rng.normal(size=len(state))
    x = z + rng.normal(size=len(state))
    y = (rng.logistic(size=len(state)) < 0.3 * x) * 1
    treat = np.isin(state, treated_states) * (year > 1) * 1
    return {"y": y, "x": x, "z": z, "treat": treat, "state": state, "year": year, "w": rng.integers(1, 4, len(y))}


def get_null_terms(rows):
    return {row["term"] for row in rows if row["estimate"] is not None and row["std_error"] is None}


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("treated_states", [[0], [7], [3, 5]])
def test_one_treated_cluster_has_no_standard_error(binfit, estimator, treated_states):
    binfit.save(simulate_states(treated_states))
    call, expected = f"d.csv {estimator} --cluster state", {"treat"} if len(treated_states) == 1 else set()
    result = binfit(f"fit {call} --test treat --test x --anova")
    assert get_null_terms(result["coefficients"]) & {"x", "treat"} == expected
    for table, key in (("tests", "hypothesis"), ("anova", "term")):
        assert {row[key] for row in result[table] if row["p_value"] is None} & {"x", "treat"} == expected
    assert "single_cluster" in get_warning_codes(result) or not expected
    if result["estimator"] != "conditional":
        Path("m.json").write_text(binfit.text(f"fit {call} --json"))
        for source in (call, "d.csv --from m.json"):
            assert get_null_terms(binfit(f"effects {source} --terms x,treat")["effects"]) == expected


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("errors", ["--cluster g", "--se hc1", "--cluster g,t"])
@pytest.mark.parametrize("absorbed", ["", "| t", "| g + t"])
def test_null_errors_match_leave_one_out_ranks(binfit, seed, errors, absorbed):
    rng = np.random.default_rng(seed)
    g, t = np.repeat(np.arange(12), 10), np.tile(np.arange(5), 24)
    columns = {name: rng.normal(size=120) * (rng.permutation(120) < rng.integers(1, 4)) for name in "ab"}
    columns |= {"c": rng.normal(size=120) * np.isin(g, rng.choice(12, rng.integers(1, 3))), "d": rng.normal(size=120)}
    columns["e"] = columns["d"] * (g != 4) + (t == 2)  # differs from d in one cluster, once t is absorbed
    columns["f"] = rng.normal(size=120)
    binfit.save(columns | {"y": rng.normal(size=120), "g": g, "t": t})
    dummies = [np.eye(12)[g]] * ("g" in absorbed) + [np.eye(5)[t]] * ("t" in absorbed)
    design = np.column_stack([*columns.values(), np.ones(120), *dummies])
    units = {"--cluster g": [g], "--se hc1": [np.arange(120)], "--cluster g,t": [g, t]}[errors]
    lost = np.hstack([null_space(design[codes != code]) for codes in units for code in np.unique(codes)])
    expected = {name for name, row in zip(columns, lost) if np.abs(row).max(initial=0) > 1e-8}
    result = binfit(f"fit d.csv -f 'y ~ a + b + c + d + e + f {absorbed}' -m ols {errors}")
    actual = get_null_terms(result["coefficients"]) - {"(Intercept)"}
    assert actual >= expected if "indefinite_covariance" in get_warning_codes(result) else actual == expected


@pytest.mark.parametrize("errors", ["hc0", "hc1", "hc2", "hc3", "robust"])
def test_level_with_one_row(binfit, errors):
    data = simulate_states([])
    binfit.save(data | {"g": np.where(np.arange(1280) == 5, "c", np.where(data["z"] > 0, "a", "b"))})
    call = f"d.csv -f 'y ~ x + g' -m lpm --se {errors}"
    result = binfit(f"fit {call}")
    assert get_null_terms(result["coefficients"]) == {"g[c]"}
    assert result["covariance"]["matrix"][3][3] is None
    assert [row["std_error"] is None for row in binfit(f"effects {call}")["effects"]] == [False, False, True]
    assert binfit(f"effects {call} --predictions")["effects"][0]["std_error"] > 0
    predictions = binfit(f"predict {call}")
    assert [index for index, row in enumerate(predictions["predictions"]) if row["std_error"] is None] == [5]
    assert "single_cluster" in get_warning_codes(predictions)
    if errors in ("hc0", "hc2", "hc3"):  # these have no factor that depends on n
        same(values(result["coefficients"][:3]), values(binfit(f"fit {call} --where 'g != \"c\"'")["coefficients"]))


@pytest.mark.parametrize("formula", ["y ~ x + factor(state)", "y ~ x | state"])
@pytest.mark.parametrize("model", ["lpm", "probit"])
@pytest.mark.parametrize("options", ["", "--by year", "--at x=-2,2"])
def test_average_prediction_with_cluster_effects_has_no_standard_error(binfit, formula, model, options):
    binfit.save(simulate_states([]))
    result = binfit(f"effects d.csv -f '{formula}' -m {model} --cluster state --predictions {options}")
    assert {row["std_error"] for row in result["effects"]} == {None}
    assert "single_cluster" in get_warning_codes(result)


def test_instrument_in_one_cluster(binfit):
    data = simulate_states([])
    binfit.save(data | {"z": data["z"] * (data["state"] == 2)})
    for options in ("-f 'y ~ 1 | x ~ z' -m lpm", "-f 'y ~ 1 | x ~ z' -m probit", "-f 'y ~ 1 | year | x ~ z' -m lpm"):
        result = binfit(f"fit d.csv {options} --cluster state")
        assert "x" in get_null_terms(result["coefficients"])
        assert result["statistics"]["first_stage_f"] is None


def test_level_with_constant_outcome_has_no_test(binfit):
    binfit.save({"y": [1, 1, 1, 0, 1, 0, 0], "g": list("aaabbbb")})
    result = binfit("fit d.csv -f 'y ~ g' -m lpm")
    assert get_null_terms(result["coefficients"]) == {"(Intercept)"}
    assert "single_cluster" in get_warning_codes(result)
    rows = binfit("effects d.csv -f 'y ~ g' -m lpm --predictions --by g")["effects"]
    assert [row["std_error"] is None for row in rows] == [True, False]


def test_clustered_effect_includes_the_variance_of_cluster_effects(binfit):
    binfit.save(simulate_states([]))
    calls = "-f 'y ~ x + factor(state)'", "-f 'y ~ x | state' --fe-method uncorrected"
    same(
        *(values(binfit(f"effects d.csv {call} -m probit --cluster state --terms x")["effects"]) for call in calls),
        1e-7,
    )
