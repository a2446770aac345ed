"""Each fast product against dense algebra, and the coding of factors against the span that a formula means."""

from itertools import combinations, product

import numpy as np
import pytest

import binfit
from binfit.linalg.cholesky import Cholesky
from binfit.linalg.matrix import BlockMatrix, CodedFactor, DensePanel, pad_with_zeros
from tests.support import assert_close, extract_columns


@pytest.mark.parametrize("seed", range(12))
def test_products_equal_dense_algebra(seed):
    rng = np.random.default_rng(seed)
    rows, numeric, sizes = int(rng.choice([5, 3_000])), rng.integers(1, 7), rng.choice([2, 5, 9, 300], 3)
    size = numeric + sum(sizes - 1)
    starts = numeric + np.cumsum([0, *(sizes - 1)])
    coded = [
        CodedFactor(
            np.r_[size, start : start + levels - 1],
            rng.integers(0, levels, rows),
            rng.normal(size=rows) if rng.random() < 0.4 else None,
            start,
        )
        for levels, start in zip(sizes, starts)
    ]
    x = BlockMatrix(rows, size, (DensePanel(np.arange(numeric), rng.normal(size=(numeric, rows))),), tuple(coded))
    dense = np.hstack(
        [
            x.dense[0].values.T,
            *(np.eye(len(part.columns))[part.codes, 1:] * part.scale_weights(np.ones(rows))[:, None] for part in coded),
        ]
    )
    beta = rng.normal(size=size)
    weights = rng.random(rows)
    groups = rng.integers(0, 4, rows)
    a = np.cov(rng.normal(size=(size, 9)))
    for actual, expected in [
        (x.to_dense(), dense.T),
        (x.multiply_vector(beta), dense @ beta),
        (x.multiply_transpose(weights), weights @ dense),
        (x.compute_gram(weights).to_dense(), dense.T * weights @ dense),
        (x.compute_quadratic_forms(pad_with_zeros(a)), np.sum(dense @ a * dense, axis=1)),
        (x.sum_by_group(weights, groups, 4), np.eye(4)[groups].T * weights @ dense),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize(("levels", "others"), [(5, 3), (200, 0), (200, 4)])
def test_the_factorisation_equals_dense_algebra(levels, others):
    rng = np.random.default_rng(levels)
    x = np.hstack(
        [rng.normal(size=(900, others)), np.eye(levels)[np.arange(900) % levels], rng.normal(size=(900, others))]
    )
    factor, inverse = Cholesky(matrix := x.T @ x), np.linalg.inv(x.T @ x)
    for actual, expected in [
        (factor.inverse, inverse),
        (factor.solve(x.T), inverse @ x.T),
        (factor.upper.T @ factor.upper, matrix),
        (factor.root @ factor.upper.T, np.eye(len(matrix))),
        (factor.inflation, np.diag(matrix) * np.diag(inverse)),
        (factor.log_determinant, np.linalg.slogdet(matrix)[1]),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_every_small_formula_spans_what_its_terms_mean():
    rng = np.random.default_rng(1)
    a, b = np.array(list(product(range(3), range(2))) * 8).T
    x, y = rng.normal(size=(2, len(a)))
    data = {"y": y, "a": np.array(list("pqr"))[a], "b": np.array(list("uv"))[b], "x": x}
    cells = {"a": np.eye(3)[a], "b": np.eye(2)[b], "x": x[:, None]}
    full = {
        "a": cells["a"],
        "b": cells["b"],
        "x": cells["x"],
        "a:b": np.eye(6)[2 * a + b],
        "a:x": cells["a"] * cells["x"],
        "b:x": cells["b"] * cells["x"],
    }
    for terms in (terms for count in (1, 2, 3) for terms in combinations(full, count)):
        for intercept in (0, 1):
            design = np.hstack([np.ones((len(y), intercept)), *(full[term] for term in terms)])
            if {"a:x", "b:x"} <= set(terms) or ("a:b" in terms and len(terms) > 1 and {"a:x", "b:x"} & set(terms)):
                continue  # here R's rule, which binfit follows, is known to leave out a column
            statistics = binfit.fit(data, f"y ~ {intercept} + {' + '.join(terms)}", model="ols").statistics
            residuals = y - design @ np.linalg.lstsq(design, y)[0]
            assert statistics.df_residual == len(y) - np.linalg.matrix_rank(design), terms
            assert_close(statistics.sum_of_squares, residuals @ residuals)


def test_the_last_of_collinear_columns_is_dropped(samples):
    result = binfit.fit("survey.csv", "voted ~ age + I(2 * age + 1e6) + female + I(1 - female)")
    rows = result.coefficients.to_dicts()
    assert [row["estimate"] is None for row in rows] == [False, False, True, False, True]
    assert_close(
        extract_columns([rows[0], rows[1], rows[3]]),
        extract_columns(binfit.fit("survey.csv", "voted ~ age + female").coefficients),
    )
    assert "I(1 - female)" in result.notes[0]


def test_levels_and_names():
    data = {"y": [0, 1] * 6, "n": np.repeat([10, 9, 100], 4), "t": np.repeat(["b", "C", "a"], 4)}

    def get_term_names(term):
        return binfit.fit(data, f"y ~ {term}").coefficients["term"][1:].to_list()

    assert get_term_names("factor(n)") == ["factor(n)[10]", "factor(n)[100]"]
    assert get_term_names("t") == ["t[b]", "t[C]"]
    assert get_term_names('C(t, ref="b")') == ['C(t, ref="b")[a]', 'C(t, ref="b")[C]']
    assert get_term_names("cut(n, c(0, 9.5, Inf))") == ["cut(n, c(0, 9.5, Inf))[(9.5,Inf]]"]
