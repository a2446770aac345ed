"""Solve (D′WD) a = r, where D holds the indicators of absorbed factors and is never formed.

The largest factor is eliminated exactly. The Schur complement S = D₂′WD₂ − C′ diag(1/w₁) C, with C = D₁′WD₂,
is factorized if it is small or nearly banded (a weakly connected panel), and otherwise solved by conjugate gradients.
"""

from collections.abc import Callable, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import block_array, coo_array, csr_array, diags_array
lazy from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
lazy from scipy.sparse.linalg import splu

from binfit.arrays import FloatArray, IntArray
from binfit.errors import EstimationError
from binfit.execution.executor import Executor
from binfit.linalg.cholesky import Cholesky

_CHUNK_ROWS = 24_576
_MAX_DENSE_LEVELS = 600
_RIDGE = 1e-11  # the factors share a constant, so S is singular; no fitted value depends on that direction


class RowChunk(NamedTuple):
    """Consecutive rows that contain complete groups of the first factor."""

    rows: slice
    groups: slice
    starts: IntArray
    lengths: IntArray
    other_codes: tuple[IntArray, ...]  # the other factors' codes, offset into one index range

    def expand_effects(self, effects: FloatArray, first_level_count: int) -> FloatArray:
        """Da for this chunk's rows, where a is `effects`."""
        result = np.repeat(effects[..., self.groups], self.lengths, axis=-1)
        for codes in self.other_codes:
            result += effects[..., first_level_count:].take(codes, axis=-1)
        return result

    def sum_by_level(self, values: FloatArray, other_level_count: int) -> tuple[FloatArray, FloatArray]:
        """D′v for each row of `values`: for this chunk's groups, and for all levels of the other factors."""
        other_part = np.zeros((len(values), other_level_count))
        for codes in self.other_codes:
            for total, row in zip(other_part, values):
                total += np.bincount(codes, row, other_level_count)
        return np.add.reduceat(values, self.starts, axis=1), other_part


class AbsorbedFactors:
    """The codes of each factor, counted from 0 without gaps. Rows are sorted by the first, which is the largest."""

    def __init__(self, executor: Executor, codes: Sequence[IntArray]) -> None:
        self.executor, self.codes = executor, codes
        self.sizes = [int(factor_codes.max()) + 1 for factor_codes in codes]
        self.first_level_count, self.other_level_count = self.sizes[0], sum(self.sizes[1:])
        self.other_codes = [
            factor_codes + start if start else factor_codes
            for factor_codes, start in zip(codes[1:], np.cumsum([0, *self.sizes[1:]]))
        ]
        self.bounds = bounds = np.concatenate([[0], np.cumsum(np.bincount(codes[0]))])
        chunk_bounds = np.unique(
            [
                *np.searchsorted(bounds, np.arange(0, bounds[-1], max(_CHUNK_ROWS, self.other_level_count))),
                self.first_level_count,
            ]
        )
        self.chunks = []
        for low, high in pairwise(chunk_bounds.tolist()):
            rows, local_bounds = slice(bounds[low], bounds[high]), bounds[low : high + 1] - bounds[low]
            other_codes = tuple(factor_codes[rows] for factor_codes in self.other_codes)
            self.chunks.append(RowChunk(rows, slice(low, high), local_bounds[:-1], np.diff(local_bounds), other_codes))
        self.level_order: IntArray | None = None  # set if conjugate gradients are slow and S can be factorized

    def combine_sums(self, parts: Sequence[tuple[FloatArray, FloatArray]]) -> FloatArray:
        return np.hstack([*(part[0] for part in parts), sum(part[1] for part in parts)])

    def sum_by_level(self, values: FloatArray, weights: FloatArray) -> FloatArray:
        """D′Wv for each row of values."""
        parts = self.executor.map(
            lambda chunk: chunk.sum_by_level(values[:, chunk.rows] * weights[chunk.rows], self.other_level_count),
            self.chunks,
        )
        return self.combine_sums(list(parts))

    def expand_effects(self, effects: FloatArray) -> FloatArray:
        return np.concatenate(
            list(self.executor.map(lambda chunk: chunk.expand_effects(effects, self.first_level_count), self.chunks)),
            axis=-1,
        )

    def subtract_effects(self, values: FloatArray, effects: FloatArray) -> None:
        def subtract_chunk(chunk: RowChunk) -> None:
            values[:, chunk.rows] -= chunk.expand_effects(effects, self.first_level_count)

        list(self.executor.map(subtract_chunk, self.chunks))


class Projection:
    def __init__(self, factors: AbsorbedFactors, weights: FloatArray) -> None:
        self.factors, self.weights = factors, weights
        self.first_weights = np.maximum(np.add.reduceat(weights, factors.bounds[:-1]), 1e-300)
        self._direct_solver: Callable[[FloatArray], FloatArray] | None = None
        if not (other_level_count := factors.other_level_count):
            return
        is_small = other_level_count <= _MAX_DENSE_LEVELS
        is_dense = is_small and factors.first_level_count * other_level_count <= 4 * len(weights)
        self.cross: Any = self._build_dense_cross() if is_dense else self._build_sparse_cross()
        self.diagonal = np.maximum(np.ones(factors.first_level_count) @ self.cross, 1e-300)
        self.other_gram = self._build_other_gram(is_small)
        if is_small:
            scaled = self.cross / np.sqrt(self.first_weights)[:, None]
            eliminated: Any = scaled.T @ scaled
            self._direct_solver = Cholesky(self.other_gram - (eliminated if is_dense else eliminated.toarray())).solve
        elif factors.level_order is not None:
            self._try_factorize()

    def _build_dense_cross(self) -> FloatArray:
        width = self.factors.other_level_count

        def tabulate_chunk(chunk: RowChunk) -> FloatArray:
            cells = np.repeat(np.arange(0, len(chunk.starts) * width, width), chunk.lengths)
            tables = [
                np.bincount(cells + codes, self.weights[chunk.rows], len(chunk.starts) * width)
                for codes in chunk.other_codes
            ]
            return sum(tables[1:], tables[0]).reshape(-1, width)

        return np.concatenate(list(self.factors.executor.map(tabulate_chunk, self.factors.chunks)))

    def _build_sparse_cross(self) -> Any:
        factors, count = self.factors, len(self.factors.other_codes)
        parts = np.repeat(self.weights, count), np.column_stack(factors.other_codes).ravel(), factors.bounds * count
        cross = csr_array(parts, shape=(factors.first_level_count, factors.other_level_count), copy=True)
        cross.sum_duplicates()
        return cross

    def _build_other_gram(self, is_small: bool) -> Any:
        """D₂′WD₂, with the ridge."""
        size, diagonal = self.factors.other_level_count, self.diagonal * (1 + _RIDGE)
        other_gram: Any = np.diag(diagonal) if is_small else diags_array(diagonal, format="csr")
        pairs: Any
        for a, b in combinations(self.factors.other_codes, 2):
            if is_small:
                pairs = np.bincount(a * size + b, self.weights, size * size).reshape(size, size)
            else:
                pairs = coo_array((self.weights, (a, b)), shape=(size, size)).tocsr()
            other_gram = other_gram + pairs + pairs.T
        return other_gram

    def _try_factorize(self) -> None:
        """Factorize S, unless its estimated fill-in under a bandwidth-reducing order is too large."""
        if np.square(np.diff(self.cross.indptr), dtype=float).sum() > 2e8:
            return
        schur = (self.other_gram - self.cross.T @ (self.cross / self.first_weights[:, None])).tocsr()
        if self.factors.level_order is None:
            order = reverse_cuthill_mckee(schur, symmetric_mode=True)
            first_nonzeros = np.minimum.reduceat(np.argsort(order)[schur.indices], schur.indptr[:-1])
            if np.square(np.argsort(order) - first_nonzeros, dtype=float).sum() > 2e10:
                return
            self.factors.level_order = order
        options = {"SymmetricMode": True}
        self._direct_solver = splu(schur.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve

    def solve(self, sums: FloatArray) -> FloatArray:
        """One row of effects for each row of sums."""
        first_part = sums[:, : len(self.first_weights)] / self.first_weights
        if not self.factors.other_level_count:
            return first_part
        other_part = self._solve_schur(sums[:, len(self.first_weights) :].T - self.cross.T @ first_part.T)
        return np.hstack([first_part - (self.cross @ other_part).T / self.first_weights, other_part.T])

    def _solve_schur(self, residual: FloatArray) -> FloatArray:
        solution, direction = np.zeros_like(residual), np.zeros_like(residual)
        previous_norm = initial_norm = np.full(residual.shape[1], np.inf)
        for iteration in range(50_000):
            if iteration == 60:
                self._try_factorize()
            if self._direct_solver:
                return solution + self._direct_solver(residual)
            preconditioned = residual / self.diagonal[:, None]
            squared_norm = np.einsum("ij,ij->j", residual, preconditioned)
            initial_norm = squared_norm if iteration == 0 else initial_norm
            if not (active := squared_norm > 1e-18 * initial_norm).any():
                return solution
            direction = preconditioned + np.where(active, squared_norm / previous_norm, 0) * direction
            product = self.other_gram @ direction - self.cross.T @ (
                self.cross @ direction / self.first_weights[:, None]
            )
            alpha = np.where(active, squared_norm / np.einsum("ij,ij->j", direction, product), 0)
            solution, residual, previous_norm = (solution + alpha * direction, residual - alpha * product, squared_norm)
        raise EstimationError("The absorbed effects did not converge. Absorb fewer factors.", "convergence")

    def find_connected_components(self) -> IntArray | None:
        """Each level's connected component, or None if there is only one. Effects compare only within a component."""
        factors = self.factors
        if not factors.other_level_count or (
            isinstance(self.cross, np.ndarray) and _has_universal_level(self.cross[:2_000] > 0)
        ):
            return None
        adjacency: Any = [[None, cross := csr_array(self.cross)], [cross.T, None]]
        count, components = connected_components(block_array(adjacency), directed=False)
        return components if count > 1 else None

    def demean_columns(self, values: FloatArray) -> FloatArray:
        """Replace each row of `values` by its residual on the factors, in place, and return the subtracted effects."""
        effects = np.zeros((len(values), self.factors.first_level_count + self.factors.other_level_count))
        for _ in range(8):
            sums = self.factors.sum_by_level(values, self.weights)
            step = self.solve(sums)
            explained = np.einsum("ij,ij->i", step, sums)
            if (
                effects.any()
                and (explained <= 1e-18 * np.einsum("ij,ij->i", values, values) * self.weights.mean()).all()
            ):
                break
            self.factors.subtract_effects(values, step)
            effects += step
        return effects


def _has_universal_level(present: FloatArray) -> bool:
    """A fast sufficient condition for connectedness: some level shares a group with every other."""
    return bool(((present.T.astype(np.float32) @ present) > 0).all(axis=1).any())
