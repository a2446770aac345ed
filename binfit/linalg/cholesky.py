"""A positive definite matrix A = S⁻¹ L L′ S⁻¹, where S scales its diagonal to 1.

The levels of one factor share no row, so their block of A is diagonal. It is eliminated first, at almost no cost:
L = [[I, 0], [B, chol(C − B B′)]].
"""

from functools import cached_property

import numpy as np

from binfit.arrays import FloatArray, IntArray

_MAX_UNBLOCKED_SIZE = 128


class Cholesky:
    """Factorize `matrix`. If it is not positive definite, add a minimal ridge and clear `is_positive_definite`."""

    def __init__(self, matrix: FloatArray) -> None:
        self.matrix = matrix
        diagonal = np.diag(matrix)
        is_scalable = (np.abs(diagonal) > 1e-300) & np.isfinite(diagonal)
        self.scale = 1 / np.sqrt(np.where(is_scalable, np.abs(diagonal), 1.0))
        self._diagonal_indices = _find_diagonal_block(matrix) if (diagonal > 1e-300).all() else np.arange(0)
        self._dense_indices = np.delete(np.arange(len(matrix)), self._diagonal_indices)
        scaled = matrix[self._dense_indices] * self.scale * self.scale[self._dense_indices, None]
        is_finite = bool(np.isfinite(scaled).all() and np.isfinite(diagonal).all())
        scaled = scaled if is_finite else np.nan_to_num(scaled, posinf=0, neginf=0)
        self._off_diagonal = scaled[:, self._diagonal_indices]
        if len(self._diagonal_indices):
            scaled = scaled[:, self._dense_indices] - self._off_diagonal @ self._off_diagonal.T
        ridge = 0.0
        while True:
            try:
                self._schur_factor = np.linalg.cholesky(scaled + ridge * np.eye(len(scaled)) if ridge else scaled)
                break
            except np.linalg.LinAlgError:
                ridge = max(1e-12, 100 * ridge)
        self.is_positive_definite = is_finite and not ridge

    def _assemble_rows(self, off_diagonal: FloatArray, dense_block: FloatArray) -> FloatArray:
        rows = np.empty((len(self._dense_indices), len(self.matrix)))
        rows[:, self._diagonal_indices], rows[:, self._dense_indices] = off_diagonal, dense_block
        return rows

    def _assemble_matrix(self, rows: FloatArray, diagonal: FloatArray) -> FloatArray:
        matrix = np.diag(diagonal)
        matrix[self._dense_indices] = rows
        return matrix

    @property
    def upper(self) -> FloatArray:
        """U such that U′U = A."""
        return np.asarray(
            self._assemble_matrix(
                self._assemble_rows(self._off_diagonal, self._schur_factor), np.ones(len(self.scale))
            ).T
            / self.scale
        )

    @cached_property
    def _root_rows(self) -> FloatArray:
        dense_block = _invert_lower(self._schur_factor)
        return np.asarray(self._assemble_rows(-dense_block @ self._off_diagonal, dense_block) * self.scale)

    @cached_property
    def root(self) -> FloatArray:
        """R = U⁻ᵀ, so that R′R = A⁻¹."""
        return self._assemble_matrix(self._root_rows, self.scale)

    @cached_property
    def inverse(self) -> FloatArray:
        inverse: FloatArray = self._root_rows.T @ self._root_rows
        inverse[self._diagonal_indices, self._diagonal_indices] += self.scale[self._diagonal_indices] ** 2
        return inverse

    @property
    def log_determinant(self) -> float:
        return (
            2 * float(np.log(np.diag(self._schur_factor)).sum() - np.log(self.scale).sum())
            if self.is_positive_definite
            else -np.inf
        )

    @property
    def inflation(self) -> FloatArray:
        """Aⱼⱼ (A⁻¹)ⱼⱼ: the amplification of rounding errors in each column."""
        inflation: FloatArray = np.square(self._root_rows / self.scale).sum(axis=0)
        inflation[self._diagonal_indices] += 1
        return inflation if self.is_positive_definite else np.full(len(self.scale), np.inf)

    def solve(self, vector: FloatArray) -> FloatArray:
        solution: FloatArray = self._root_rows.T @ (self._root_rows @ vector)
        solution[self._diagonal_indices] += (
            vector[self._diagonal_indices].T * self.scale[self._diagonal_indices] ** 2
        ).T
        return solution


def _find_diagonal_block(matrix: FloatArray) -> IntArray:
    """The longest range of consecutive, mutually orthogonal columns."""
    if len(matrix) <= _MAX_UNBLOCKED_SIZE:
        return np.arange(0)
    boundaries = np.concatenate([[0], np.flatnonzero(np.diag(matrix, 1)) + 1, [len(matrix)]])
    start, stop = boundaries[(longest := np.diff(boundaries).argmax()) : longest + 2]
    for trim in (0, 1):  # an adjacent factor's level may be orthogonal to this factor's first or last by chance
        block = slice(start + trim, stop - trim)
        if np.count_nonzero(matrix[block, block]) == stop - start - 2 * trim:
            return np.arange(start + trim, stop - trim)
    return np.arange(0)


def _invert_lower(lower: FloatArray) -> FloatArray:
    """Recursive block inversion: numpy has no triangular solver, and importing scipy's outlasts most fits."""
    if len(lower) <= 64:
        return np.tril(np.linalg.inv(lower))
    half = len(lower) // 2
    top, bottom = _invert_lower(lower[:half, :half]), _invert_lower(lower[half:, half:])
    return np.block([[top, np.zeros((half, len(bottom)))], [-bottom @ lower[half:, :half] @ top, bottom]])


def find_independent_columns(gram: FloatArray) -> IntArray:
    """The columns linearly independent of earlier ones. `gram` must hold counts, which are exact."""
    nonzero_columns = np.flatnonzero(np.diag(gram) > 0)
    if Cholesky(gram[np.ix_(nonzero_columns, nonzero_columns)]).inflation.max(initial=0) < 1e10:
        return nonzero_columns
    upper, kept = np.zeros_like(gram), list[int]()
    for column in nonzero_columns.tolist():
        previous_rows = upper[: len(kept)]
        row = gram[column, column:] - previous_rows[:, column] @ previous_rows[:, column:]
        if row[0] > 1e-10 * gram[column, column]:
            upper[len(kept), column:] = row / np.sqrt(row[0])
            kept.append(column)
    return np.array(kept, np.intp)
