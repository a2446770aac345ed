"""Working coordinates θ, with β = Tθ: no redundant column, and X T conditioned well enough for normal equations.

Most designs need nothing. Otherwise the numeric columns N are regressed on the indicator columns D (which centers
them, where D spans a constant), and the residuals are made orthonormal by a blockwise QR:  (N − D C) R⁻¹.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from binfit.arrays import BoolArray, FloatArray, IntArray
from binfit.design.observations import DesignBlock
from binfit.errors import InputError
from binfit.execution.store import PartitionStore
from binfit.linalg.cholesky import Cholesky, find_independent_columns
from binfit.linalg.matrix import BlockMatrix, DensePanel

_MAX_INFLATION = 1e5
_RANK_TOLERANCE = 1e-9  # relative to a column's centered norm
_ROUNDING_TOLERANCE = 1e-14  # relative to its uncentered norm


class Whitening(NamedTuple):
    indicators: IntArray
    numeric: IntArray
    regression: FloatArray  # C′
    whitening_matrix: FloatArray  # R⁻ᵀ

    def compute_residuals(self, x: BlockMatrix) -> FloatArray:
        return np.asarray(
            x.select_columns(self.numeric).to_dense()
            - x.select_columns(self.indicators).multiply_vector(self.regression)
        )


class Basis(NamedTuple):
    column_count: int  # of the design
    kept: IntArray
    gram: Cholesky  # X′WX in working coordinates
    aliases: FloatArray  # one row for each dropped column: a direction of β that changes no fitted value
    is_indicator: BoolArray  # of the kept columns
    min_weight: float  # the smallest row weight
    transform: FloatArray | None = None  # T, among the kept columns
    whitening: Whitening | None = None

    def transform_matrix(self, x: BlockMatrix) -> BlockMatrix:
        x = x if len(self.kept) == self.column_count else x.select_columns(self.kept)
        if (whitening := self.whitening) is None:
            return x
        column_indices = np.append(whitening.indicators, x.column_count)
        indicators = x.select_columns(whitening.indicators)
        dense = (part._replace(columns=column_indices[part.columns]) for part in indicators.dense)
        coded = tuple(part._replace(columns=column_indices[part.columns]) for part in indicators.coded)
        return x._replace(
            dense=(DensePanel(whitening.numeric, whitening.whitening_matrix @ whitening.compute_residuals(x)), *dense),
            coded=coded,
        )

    def transform_blocks(self, blocks: PartitionStore[DesignBlock]) -> PartitionStore[DesignBlock]:
        if self.whitening is None and len(self.kept) == self.column_count:
            return blocks
        return blocks.map_cached(lambda block: block._replace(x=self.transform_matrix(block.x)))

    def to_user(self, theta: FloatArray) -> FloatArray:
        """β, with zeros for dropped columns. `theta` may hold one θ per row."""
        beta = np.zeros((*theta.shape[:-1], self.column_count))
        beta[..., self.kept] = theta if self.transform is None else theta @ self.transform.T
        return beta

    def to_working(self, beta: FloatArray) -> FloatArray:
        return beta[self.kept] if self.transform is None else np.linalg.solve(self.transform, beta[self.kept])

    def get_coefficient_rows(self, columns: IntArray) -> FloatArray:
        """A such that Aθ is these columns' β."""
        selection = (self.kept == columns[:, None]).astype(float)
        return np.asarray(selection if self.transform is None else selection @ self.transform)

    def transform_restrictions(self, rows: FloatArray) -> FloatArray:
        """Restrictions on β as restrictions on θ."""
        return rows[:, self.kept] if self.transform is None else rows[:, self.kept] @ self.transform

    def compute_column_scales(self, total_weight: float) -> FloatArray:
        """Each working column's root mean square, given the total `weight`; 1 for indicators."""
        return np.asarray(np.where(self.is_indicator, 1.0, np.sqrt(np.diag(self.gram.matrix) / total_weight)))


def choose_basis(blocks: PartitionStore[DesignBlock], intercept: bool, pivot_order: IntArray | None = None) -> Basis:
    """Of collinear columns, drop the last in `pivot_order`. Raises InputError if X′WX overflows."""
    gram, min_weights = blocks.sum(
        lambda block: (block.x.compute_gram(block.weight), [block.weights.min(initial=np.inf)])
    )
    matrix, size = gram.to_dense(), gram.size
    if not np.isfinite(matrix).all():
        raise InputError(
            "A predictor is too large to square. Divide it by a power of ten, as in I(x / 1e100).", "limit"
        )
    coded = blocks.map_first(lambda block: [part.columns for part in block.x.coded if part.values is None])
    is_indicator = np.isin(np.arange(size), np.concatenate([np.arange(int(intercept)), *coded]))
    factor = Cholesky(matrix)
    basis = Basis(size, np.arange(size), factor, np.zeros((0, size)), is_indicator, float(min(min_weights)))
    if _is_well_conditioned(factor, is_indicator):
        return basis
    order = np.arange(size) if pivot_order is None else pivot_order[pivot_order < size]
    indicators = order[is_indicator[order]]
    indicators = np.sort(indicators[find_independent_columns(matrix[np.ix_(indicators, indicators)])])
    _, root, centered_norms = _compute_gram_root(blocks, matrix, indicators, np.flatnonzero(~is_indicator))
    kept = np.sort(
        _select_independent_columns(root, centered_norms, order[np.isin(order, indicators) | ~is_indicator[order]])
    )
    factor = Cholesky(matrix[np.ix_(kept, kept)])
    basis = basis._replace(
        kept=kept, gram=factor, aliases=_compute_aliases(root, kept), is_indicator=is_indicator[kept]
    )
    return basis if _is_well_conditioned(factor, basis.is_indicator) else _whiten_basis(basis, blocks)


def _is_well_conditioned(factor: Cholesky, is_indicator: BoolArray) -> bool:
    """A rare reference level inflates the indicators, which whitening would not change."""
    return bool((factor.inflation < np.where(is_indicator, 1e10, _MAX_INFLATION)).all())


def _compute_gram_root(
    blocks: PartitionStore[DesignBlock], gram: FloatArray, indicators: IntArray, numeric: IntArray
) -> tuple[Whitening, FloatArray, FloatArray]:
    """The whitening, a small R with R′R = X′WX that is as accurate as X, and each column's centered norm."""
    indicator_gram = Cholesky(gram[np.ix_(indicators, indicators)])
    whitening = Whitening(indicators, numeric, indicator_gram.solve(gram[np.ix_(indicators, numeric)]).T, np.zeros(0))
    residual_products, sums, weight = blocks.sum(partial(_sum_residual_products, whitening))
    whitening = whitening._replace(regression=whitening.regression + indicator_gram.solve(residual_products.T).T)
    r_factor = np.zeros((len(numeric), len(numeric)))
    for part in blocks.map(partial(_compute_r_factors, whitening)) if len(numeric) else ():
        r_factor = np.asarray(np.linalg.qr(np.vstack([r_factor, part]), "r"))
    top = indicator_gram.root @ gram[indicators]
    top[:, numeric] = indicator_gram.upper @ whitening.regression.T
    bottom = np.zeros((len(numeric), len(gram)))
    bottom[:, numeric] = r_factor
    constant = indicator_gram.root @ sums / np.sqrt(weight)
    centered = top - np.outer(constant, constant @ top) if constant @ constant > 1 - 1e-9 else top
    return (
        whitening._replace(whitening_matrix=r_factor),
        np.vstack([top, bottom]),
        np.linalg.norm(np.vstack([centered, bottom]), axis=0),
    )


def _sum_residual_products(whitening: Whitening, block: DesignBlock) -> tuple[FloatArray, FloatArray, float]:
    indicators = block.x.select_columns(whitening.indicators)
    residual_products = np.array(
        [indicators.multiply_transpose(row) for row in block.apply_weights(whitening.compute_residuals(block.x))]
    )
    return (
        residual_products.reshape(whitening.regression.shape),
        indicators.multiply_transpose(block.weights),
        float(block.weights.sum()),
    )


def _compute_r_factors(whitening: Whitening, block: DesignBlock) -> FloatArray:
    residuals = (whitening.compute_residuals(block.x) * np.sqrt(block.weights)).T
    step = max(2_048, 4 * residuals.shape[1])  # LAPACK is slow on a tall matrix that exceeds the CPU cache
    parts = [np.linalg.qr(residuals[start : start + step], "r") for start in range(0, len(residuals), step)]
    return np.vstack([residuals[:0], *parts])


def _select_independent_columns(root: FloatArray, centered_norms: FloatArray, candidates: IntArray) -> IntArray:
    """Gram-Schmidt in the formula's order, so that of dependent columns the last is dropped."""
    thresholds = np.maximum(_RANK_TOLERANCE * centered_norms, _ROUNDING_TOLERANCE * np.linalg.norm(root, axis=0))
    if (np.abs(np.diag(np.linalg.qr(root[:, candidates], "r"))) > thresholds[candidates]).all():
        return candidates
    directions, kept = np.zeros((len(candidates), len(root))), list[int]()
    for column in candidates.tolist():
        residual, previous_directions = root[:, column], directions[: len(kept)]
        for _ in range(2):
            residual = residual - previous_directions @ residual @ previous_directions
        if (norm := np.linalg.norm(residual)) > thresholds[column]:
            directions[len(kept)] = residual / norm
            kept.append(column)
    return np.array(kept, np.intp)


def _compute_aliases(root: FloatArray, kept: IntArray) -> FloatArray:
    dropped = np.setdiff1d(np.arange(root.shape[1]), kept)
    aliases = np.zeros((len(dropped), root.shape[1]))
    if len(dropped):
        q, r = np.linalg.qr(root[:, kept])
        coefficients, norms = np.linalg.solve(r, q.T @ root[:, dropped]).T, np.linalg.norm(root, axis=0)
        aliases[:, kept] = np.where(np.abs(coefficients) * norms[kept] > 1e-11 * norms[dropped, None], -coefficients, 0)
        aliases[np.arange(len(dropped)), dropped] = 1
    return aliases


def _whiten_basis(basis: Basis, blocks: PartitionStore[DesignBlock]) -> Basis:
    indicators, numeric = np.flatnonzero(basis.is_indicator), np.flatnonzero(~basis.is_indicator)
    selected = blocks.map_lazy(lambda block: block._replace(x=basis.transform_matrix(block.x)))
    whitening = _compute_gram_root(selected, basis.gram.matrix, indicators, numeric)[0]
    inverse = np.linalg.inv(whitening.whitening_matrix)
    transform = np.eye(len(basis.kept))
    transform[np.ix_(numeric, numeric)] = inverse
    transform[np.ix_(indicators, numeric)] = -whitening.regression.T @ inverse
    whitened = basis._replace(transform=transform, whitening=whitening._replace(whitening_matrix=inverse.T))
    gram = blocks.sum(lambda block: whitened.transform_matrix(block.x).compute_gram(block.weight))
    return whitened._replace(gram=Cholesky(gram.to_dense()))
