"""Simulated data, and plain dense computations to test against."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

R_ANSWERS = json.loads((Path(__file__).parent / "r_answers.json").read_text(encoding="utf-8"))


def extract_columns(rows, *keys, allow_null=False):
    """The rows' estimates and errors, or other fields, as an array. A null fails unless `allow_null`."""
    rows = rows.to_dicts() if isinstance(rows, pl.DataFrame) else rows
    table = np.array([[row[key] for key in keys or ("estimate", "std_error")] for row in rows], float)
    assert table.size
    assert allow_null or not np.isnan(table).any(), rows
    return table


def assert_close(left, right, tolerance=1e-9):
    """The shapes must match, unless `right` is a scalar, and NaN equals nothing."""
    assert np.size(left)
    assert np.shape(right) in (np.shape(left), ())
    np.testing.assert_allclose(np.array(left, float), np.array(right, float), tolerance, 1e-300, equal_nan=False)


def assert_close_with_nulls(left, right, tolerance=1e-9):
    """For results in which some values are null by design: the same ones must be."""
    np.testing.assert_array_equal(np.isnan(left), np.isnan(right))
    assert_close(left[~np.isnan(left)], right[~np.isnan(right)], tolerance)


def get_warning_codes(result):
    """Of a Python result, or of its JSON."""
    if isinstance(result, dict):
        return {warning["code"] for warning in result["warnings"]}
    return {warning.code for warning in result.warnings}


def simulate_sample(seed, rows=300):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=rows), rng.uniform(1, 5, rows)
    g = rng.choice(list("abc"), rows)
    y = rng.random(rows) < expit(0.8 * x - 0.3 * z + (g == "b") + 0.4)
    return {"y": y.astype(int), "x": x, "z": z, "g": g, "w": rng.integers(1, 4, rows), "id": rng.integers(0, 40, rows)}


def fit_dense_logit(x, y):
    beta = np.zeros(x.shape[1])
    for _ in range(40):
        p = expit(x @ beta)
        information = x.T * (p * (1 - p)) @ x
        beta += np.linalg.solve(information, x.T @ (y - p))
    return np.column_stack([beta, np.sqrt(np.diag(np.linalg.inv(information)))])
