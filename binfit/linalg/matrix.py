"""A block's design matrix X. Factors are stored as codes, so their part of each product is a sum by level."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray, IntArray
from binfit.linalg.grouped_sums import GroupSummer, cross_factors, cross_tabulate

_MAX_EXPANDED_CELLS = 6  # factors of up to this many cells cost less as dense columns in X′WX
_PANEL_CELLS = 1 << 16


class DensePanel(NamedTuple):
    columns: IntArray
    values: FloatArray  # one row for each column


class CodedFactor(NamedTuple):
    """Each row has one nonzero entry, `values` (or 1), in the column of that row's cell."""

    columns: IntArray  # of each cell; the matrix's `column_count` marks a cell with no column
    codes: IntArray
    values: FloatArray | None
    term: int  # parts of one term share their codes

    def scale_weights(self, weights: FloatArray) -> FloatArray:
        return weights if self.values is None else weights * self.values


class Gram:
    """X′WX as its nonzero submatrices, which are cheap to add even with thousands of levels."""

    def __init__(self, size: int, indices: list[tuple[IntArray, IntArray]], submatrices: list[FloatArray]) -> None:
        self.size, self.indices, self.submatrices = size, indices, submatrices

    def __add__(self, other: Gram) -> Gram:
        return Gram(self.size, self.indices, [a + b for a, b in zip(self.submatrices, other.submatrices)])

    def to_dense(self) -> FloatArray:
        matrix = np.zeros((self.size + 1, self.size + 1))
        for index, submatrix in zip(self.indices, self.submatrices):
            matrix[index] += submatrix
            matrix[index[::-1]] += submatrix
        return matrix[:-1, :-1]


def get_ones(row_count: int) -> FloatArray:
    """A read-only vector of ones, so threads can share its cached buffer."""
    return _allocate_ones(row_count.bit_length())[:row_count]


@cache
def _allocate_ones(bit_length: int) -> FloatArray:
    ones = np.ones(1 << bit_length)
    ones.flags.writeable = False
    return ones


class BlockMatrix(NamedTuple):
    row_count: int
    column_count: int
    dense: tuple[DensePanel, ...]
    coded: tuple[CodedFactor, ...] = ()

    @staticmethod
    def from_columns(values: FloatArray) -> BlockMatrix:
        """Build a dense matrix from `values`, which holds X′."""
        return BlockMatrix(values.shape[1], len(values), (DensePanel(np.arange(len(values)), values),))

    def multiply_vector(self, beta: FloatArray) -> FloatArray:
        """Xβ. If `beta` has several rows, the result has one row for each."""
        padded = np.zeros((*beta.shape[:-1], self.column_count + 1))
        padded[..., :-1] = beta
        result = None
        for term in self._iter_products(padded):
            result = term if result is None else np.add(result, term, out=result)
        return np.zeros((*beta.shape[:-1], self.row_count)) if result is None else result

    def _iter_products(self, padded: FloatArray) -> Iterator[FloatArray]:
        for columns, values in self.dense:
            yield padded[..., columns] * values[0] if len(columns) == 1 else np.dot(padded[..., columns], values)
        for part in self.coded:
            yield part.scale_weights(padded[..., part.columns].take(part.codes, axis=-1))

    def multiply_transpose(self, vector: FloatArray) -> FloatArray:
        """X′v."""
        result = np.zeros(self.column_count + 1)
        for columns, values in self.dense:
            result[columns] = np.dot(values, vector)
        for part in self.coded:
            result[part.columns] = np.bincount(part.codes, part.scale_weights(vector), len(part.columns))
        return result[:-1]

    def sum_by_group(self, vector: FloatArray, groups: IntArray, group_count: int) -> FloatArray:
        """X′v within each of the `count` groups that `groups` codes, as one row per group."""
        result = np.zeros((self.column_count + 1, group_count))
        summer = GroupSummer(groups, group_count, self._dense_width)
        for columns, values in self.dense:
            for column, row in zip(columns, values):
                result[column] = summer(row * vector)
        for part in self.coded:
            result[part.columns] = cross_tabulate(
                part.codes, len(part.columns), groups, group_count, part.scale_weights(vector)
            )
        return result[:-1].T

    @property
    def _dense_width(self) -> int:
        return sum(len(part.columns) for part in self.dense)

    def compute_gram(self, weights: FloatArray | None) -> Gram:
        """X′WX, for nonnegative `weights`."""
        weights = get_ones(self.row_count) if weights is None else weights
        is_narrow = all(len(part.columns) <= _MAX_EXPANDED_CELLS for part in self.coded)
        columns, dense_block = self._compute_dense_gram(weights, self.coded if is_narrow else ())
        indices = [(columns[:, None], columns)]
        submatrices: list[FloatArray] = [dense_block / 2]
        coded = () if is_narrow else self.coded
        for index, (part, sums) in enumerate(zip(coded, self._sum_dense_by_cell(weights, coded))):
            size, scaled = len(part.columns), part.scale_weights(weights)
            indices += [(part.columns, part.columns), (columns[:, None], part.columns)]
            submatrices += [
                (sums[-1] if part.values is None else np.bincount(part.codes, part.scale_weights(scaled), size)) / 2,
                sums[:-1],
            ]
            for other in coded[:index]:
                if other.term == part.term:
                    indices.append((other.columns, part.columns))
                    submatrices.append(np.bincount(part.codes, other.scale_weights(scaled), size))
                else:
                    indices.append((other.columns[:, None], part.columns))
                    submatrices.append(
                        cross_tabulate(other.codes, len(other.columns), part.codes, size, other.scale_weights(scaled))
                    )
        return Gram(self.column_count, indices, submatrices)

    def _compute_dense_gram(
        self, weights: FloatArray, expanded: tuple[CodedFactor, ...]
    ) -> tuple[IntArray, FloatArray]:
        """Z Z′ with Z = X′√w, which halves the work, for the dense columns and the `expanded` factors."""
        cells = [np.flatnonzero(part.columns < self.column_count).astype(part.codes.dtype) for part in expanded]
        expanded_columns = (part.columns[kept] for part, kept in zip(expanded, cells))
        columns = np.concatenate([np.arange(0), *(part.columns for part in self.dense), *expanded_columns])
        dense_block, sqrt_weights = np.zeros((len(columns), len(columns))), np.sqrt(weights)
        chunk_rows = max(1_024, _PANEL_CELLS // max(1, len(columns)))  # so that Z fits in the CPU cache
        buffer = np.empty(len(columns) * min(chunk_rows, self.row_count))
        for start in range(0, self.row_count, chunk_rows):
            rows = slice(start, start + chunk_rows)
            z, row = buffer[: len(columns) * len(sqrt_weights[rows])].reshape(len(columns), len(sqrt_weights[rows])), 0
            for _, values in self.dense:
                np.multiply(values[:, rows], sqrt_weights[rows], out=z[row : (row := row + len(values))])
            for part, kept in zip(expanded, cells):
                factor = sqrt_weights[rows] if part.values is None else sqrt_weights[rows] * part.values[rows]
                np.multiply(part.codes[rows] == kept[:, None], factor, out=z[row : (row := row + len(kept))])
            dense_block += np.dot(z, z.T)  # for a small result, @ would hold the GIL
        return columns, dense_block

    def _sum_dense_by_cell(self, weights: FloatArray, coded: tuple[CodedFactor, ...]) -> list[FloatArray]:
        """For each factor, the weighted sums by cell of each dense column, followed by those of the weights."""
        if not coded:
            return []
        crossed_factors = cross_factors(
            [(part.codes, len(part.columns), part.values) for part in coded], self._dense_width + 1
        )
        sums = [np.empty((self._dense_width + 1, crossed.summer.size)) for crossed in crossed_factors]
        for index, row in enumerate([*(row for part in self.dense for row in part.values), None]):
            weighted = weights if row is None else row * weights
            for crossed, total in zip(crossed_factors, sums):
                total[index] = crossed.summer(weighted if crossed.values is None else weighted * crossed.values)
        margins = dict(
            margin for crossed, total in zip(crossed_factors, sums) for margin in crossed.iter_margins(total)
        )
        return [margins[index] for index in range(len(coded))]

    def compute_quadratic_forms(self, matrix: FloatArray) -> FloatArray:
        """x′Ax for each row. `matrix` is a symmetric A, padded by `pad_with_zeros`."""
        result = np.zeros(self.row_count)
        columns = np.concatenate([np.arange(0), *(part.columns for part in self.dense)])
        if len(columns):
            dense_block = matrix[columns[:, None], columns]
            cross_blocks = [2 * matrix[columns[:, None], part.columns] for part in self.coded]
            chunk_rows = max(1_024, _PANEL_CELLS // len(columns))
            for start in range(0, self.row_count, chunk_rows):
                rows = slice(start, start + chunk_rows)
                values = np.concatenate([part.values[:, rows] for part in self.dense])
                product = np.dot(dense_block, values)
                for part, submatrix in zip(self.coded, cross_blocks):
                    cross_terms = submatrix.take(part.codes[rows], axis=1)
                    product += cross_terms if part.values is None else cross_terms * part.values[rows]
                result[rows] = np.einsum("ij,ij->j", product, values)
        row_columns = [part.columns.take(part.codes) for part in self.coded]
        for index, (part, part_columns) in enumerate(zip(self.coded, row_columns)):
            flat_offsets = part_columns * len(matrix)
            pairs = part.scale_weights(matrix.take(flat_offsets + part_columns))
            for other, other_columns in zip(self.coded[:index], row_columns):
                pairs += 2 * other.scale_weights(matrix.take(flat_offsets + other_columns))
            result += part.scale_weights(pairs)
        return result

    def take_rows(self, rows: IntArray | slice) -> BlockMatrix:
        dense = tuple(
            DensePanel(columns, values[:, rows] if isinstance(rows, slice) else values.take(rows, axis=1))
            for columns, values in self.dense
        )
        coded = tuple(
            CodedFactor(columns, codes[rows], None if values is None else values[rows], term)
            for columns, codes, values, term in self.coded
        )
        return BlockMatrix(
            len(range(self.row_count)[rows] if isinstance(rows, slice) else rows), self.column_count, dense, coded
        )

    def iter_row_chunks(self, width: int) -> Iterator[tuple[slice, BlockMatrix]]:
        """Row chunks small enough that `width` numbers per row fit in the CPU cache."""
        chunk_rows = max(16, _PANEL_CELLS // max(1, width))
        for start in range(0, self.row_count, chunk_rows):
            yield slice(start, start + chunk_rows), self.take_rows(slice(start, start + chunk_rows))

    def to_dense(self) -> FloatArray:
        """X′ as a dense array."""
        result = np.zeros((self.column_count + 1, self.row_count))
        for columns, values in self.dense:
            result[columns] = values
        for part in self.coded:
            result[part.columns.take(part.codes), np.arange(self.row_count)] = part.scale_weights(
                get_ones(self.row_count)
            )
        return result[:-1]

    def select_columns(self, columns: IntArray) -> BlockMatrix:
        """The submatrix of `columns`, in that order."""
        new_indices = np.full(self.column_count + 1, len(columns))
        new_indices[columns] = np.arange(len(columns))
        dense = [part._replace(columns=new_indices[part.columns]) for part in self.dense]
        coded = [part._replace(columns=new_indices[part.columns]) for part in self.coded]
        return BlockMatrix(
            self.row_count,
            len(columns),
            tuple(part for part in dense if part.columns.min() < len(columns)),
            tuple(part for part in coded if part.columns.min() < len(columns)),
        )


def pad_with_zeros(matrix: FloatArray) -> FloatArray:
    """Append the row and column of zeros that `BlockMatrix.compute_quadratic_forms` requires."""
    return np.pad(matrix, (0, 1))
