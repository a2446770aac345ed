import numpy as np
import pytest
from scipy.optimize import linprog

import binfit
from binfit.design.conditioning import choose_basis
from binfit.design.observations import DesignBlock
from binfit.estimators.binomial import Separated, fit_binomial
from binfit.estimators.likelihood import BinomialLikelihood
from binfit.execution.executor import Executor
from binfit.execution.store import PartitionStore
from binfit.linalg.matrix import BlockMatrix
from binfit.links import LINKS
from tests.support import assert_close, extract_columns, get_warning_codes, simulate_sample


def count_separated_rows(x, y):
    """By one plain linear programme: max Σ t, with 0 ≤ t ≤ 1 and t ≤ ±x′b."""
    rows, size = x.shape
    constraints = np.hstack([-x * (2 * y - 1)[:, None], np.eye(rows)])
    return round(
        -linprog(
            np.r_[np.zeros(size), -np.ones(rows)],
            constraints,
            np.zeros(rows),
            bounds=[(None, None)] * size + [(0, 1)] * rows,
        ).fun
    )


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separated_row_count_matches_linear_programme(link):
    rng, executor, row_counts = np.random.default_rng(len(link)), Executor(), []
    for _ in range(700):
        rows, size = rng.integers(6, 30), rng.integers(1, 5)
        x = np.column_stack(
            [np.ones(rows), rng.integers(-1, 2, (rows, size)) if rng.random() < 0.6 else rng.normal(size=(rows, size))]
        )
        y = (x @ rng.normal(size=size + 1) + rng.normal(size=rows) > 0) * 1.0
        with np.errstate(all="ignore"):
            basis = choose_basis(
                blocks := PartitionStore.from_items(executor, [DesignBlock(BlockMatrix.from_columns(x.T.copy()), y)]),
                True,
            )
            result = fit_binomial(
                BinomialLikelihood(basis.transform_blocks(blocks), LINKS[link]), basis, rows, np.zeros(len(basis.kept))
            )
        row_counts.append(result.separation.row_count if isinstance(result, Separated) else 0)
        assert row_counts[-1] == count_separated_rows(x, y)
    assert 150 < np.count_nonzero(row_counts) < 550


def test_separating_terms_are_named():
    data = simulate_sample(1)
    with pytest.raises(binfit.EstimationError, match=r"\(complete separation.*firth") as caught:
        binfit.fit(data | {"y": (data["x"] + data["z"] > 3) * 1}, "y ~ x + g + z + w")
    error = caught.value
    assert (error.kind, error.details["terms"], error.details["rows"]) == ("separation", ["x", "z"], 300)


def test_dropped_level_is_not_predicted(tmp_path):
    data = simulate_sample(2)
    data["y"] *= data["g"] != "a"
    with pytest.raises(binfit.EstimationError, match=r"quasi.*drop_separated") as caught:
        binfit.fit(data, "y ~ x + g")
    assert caught.value.details["rows"] == sum(data["g"] == "a")
    binfit.fit(data, "y ~ x + g", drop_separated=True).save(path := tmp_path / "model.json")
    grid = {"g": ["b", "c"], "x": 1}
    predictions = binfit.predict(model=path, at=grid), binfit.predict(data, "y ~ x + g", where='g != "a"', at=grid)
    assert_close(*(extract_columns(frame, "prediction", "std_error") for frame in predictions))
    with pytest.raises(binfit.InputError, match="outside what the fitted rows cover"):
        binfit.predict(model=path, at={"g": "a"})
    is_null = binfit.predict(data, path, unseen="missing")["prediction"].is_null()
    np.testing.assert_array_equal(is_null, data["g"] == "a")
    assert binfit.effects(data, path).effects["contrast"].to_list() == ["dy/dx", "c - b"]


def test_firth_adds_a_half_to_each_cell():
    data = {"y": [0] * 7 + [1] * 3 + [1] * 5, "x": [0] * 10 + [1] * 5}
    assert_close(binfit.fit(data, "y ~ x", firth=True).coefficients["odds_ratio"][1], (5.5 / 0.5) / (3.5 / 7.5))
    assert any("½" in note for note in binfit.effects(data, "y ~ x", firth=True).notes)


def test_hauck_donner_effect_is_reported(samples):
    result = binfit.fit({"y": [0, 1, 0, 1], "x": [0, 0, 1, 1], "n": [99, 1, 1, 99]}, "y ~ x", frequency_weights="n")
    assert "hauck_donner" in get_warning_codes(result)
    assert any("--ci profile" in note for note in result.notes)
    assert "hauck_donner" not in get_warning_codes(binfit.fit("lead.csv", "high ~ lead"))
