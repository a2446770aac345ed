"""Seeded properties that any correct fit has."""

import numpy as np
import polars as pl
import pytest

import binfit
from tests.support import assert_close, extract_columns, simulate_sample

FORMULA = "y ~ x * g + poly(z, 2)"
SEEDS = pytest.mark.parametrize("seed", range(3))
MODELS = pytest.mark.parametrize("model", ["logit", "probit", "cloglog", "lpm"])


@MODELS
@pytest.mark.parametrize(
    ("seed_offset", "options"), [(0, {}), (8, {"se": "hc3"}), (11, {"se": "robust"}), (12, {"cluster": "id"})]
)
def test_frequency_weights_equal_repeated_rows(model, seed_offset, options):
    data = simulate_sample(len(model) + seed_offset)
    repeated_data = {name: np.repeat(column, data["w"]) for name, column in data.items()}
    options = options | {"formula": FORMULA, "model": model}
    weighted = binfit.fit(data, frequency_weights="w", diagnostics=True, **options)
    repeated = binfit.fit(repeated_data, diagnostics=True, **options)
    assert_close(extract_columns(weighted.coefficients), extract_columns(repeated.coefficients))
    actual, expected = weighted.to_dict()["diagnostics"], repeated.to_dict()["diagnostics"]
    for key in {"auc", "brier", "tjur_r2", "nagelkerke_r2"} & actual.keys():
        assert_close(actual[key], expected[key])
    weighted = binfit.effects(data, frequency_weights="w", change="iqr", **options)
    repeated = binfit.effects(repeated_data, change="iqr", **options)
    assert_close(extract_columns(weighted.effects), extract_columns(repeated.effects))


@MODELS
@pytest.mark.parametrize("formula", ["y ~ g + w", "y ~ g * factor(w)", "y ~ w | id"])
def test_grouped_counts_equal_their_rows(model, formula):
    frame = pl.DataFrame(simulate_sample(4, 900))
    counts = frame.group_by("g", "w", "id", maintain_order=True).agg(pl.sum("y"), n=pl.len())
    grouped, ungrouped = binfit.fit(counts, formula, model=model, trials="n"), binfit.fit(frame, formula, model=model)
    assert_close(extract_columns(grouped.coefficients), extract_columns(ungrouped.coefficients))
    assert grouped.statistics.n == ungrouped.statistics.n


@SEEDS
@MODELS
def test_fit_is_invariant_to_row_order_block_size_and_units(tmp_path, request, seed, model):
    def fit_from_csv(frame):
        frame.write_csv(path := tmp_path / "d.csv")
        return binfit.fit(path, FORMULA, model=model, cluster="id").coefficients

    frame = pl.DataFrame(simulate_sample(seed, 1_000))
    expected = extract_columns(fit_from_csv(frame))
    request.getfixturevalue("small_chunks")
    for sort_key in ("y", "g", "x"):
        assert_close(extract_columns(fit_from_csv(frame.sort(sort_key))), expected)
    for unit in (1e9, 1e-9):
        coefficients = fit_from_csv(frame.with_columns(pl.col("x") * unit))
        scales = [[unit if term.startswith("x") else 1] for term in coefficients["term"]]
        assert_close(extract_columns(coefficients) * scales, expected)


@pytest.mark.parametrize(
    "command", ["fit --diagnostics", "effects --by w", "compare --cv 3", "posterior --draws 400", "predict"]
)
def test_the_thread_count_changes_no_byte(cli, small_chunks, command):
    cli.write_csv(simulate_sample(5, 1_000))
    assert (
        len({cli.get_text(f"{command} d.csv -f '{FORMULA}' --threads {threads} --json") for threads in (1, 2, 5)}) == 1
    )


@SEEDS
@pytest.mark.parametrize("options", [{}, {"model": "probit"}, {"firth": True}])
def test_swapping_the_event_flips_the_signs(seed, options):
    data = simulate_sample(seed)
    one, zero = (extract_columns(binfit.fit(data, FORMULA, event=event, **options).coefficients) for event in (1, 0))
    assert_close(one * [-1, 1], zero, 1e-8)


def test_effects_are_invariant_to_the_unit_of_sampling_weights():
    data = simulate_sample(6)
    data["v"] = data["w"] * 1e4
    assert_close(*(extract_columns(binfit.effects(data, FORMULA, sampling_weights=name).effects) for name in "wv"))


@pytest.mark.parametrize(
    ("weights", "options", "fragment"),
    [
        ([1, -1, 1, 1], "--sampling-weights w", "line 3"),
        ([1, 1, float("inf"), 1], "--sampling-weights w", "line 4"),
        ([1, 1.5, 1, 1], "--frequency-weights w", "--sampling-weights"),
        ([0, 0, 0, 0], "--frequency-weights w", "zero"),
        ([1, 0, 1, 1], "--trials w", "line 3"),
    ],
)
def test_bad_weights_are_refused(cli, weights, options, fragment):
    cli.write_csv({"y": [0, 1, 0, 1], "w": np.array(weights)})
    cli.assert_fails(f"fit d.csv -f 'y ~ 1' {options}", fragment)


def test_overdispersion_warning_names_robust_errors(samples):
    warnings = binfit.fit("menarche.csv", "menarche ~ 1", trials="total").warnings
    assert any(warning.code == "overdispersion" and "--se robust" in warning.message for warning in warnings)
