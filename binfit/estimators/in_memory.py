"""A sample's rows as plain arrays, for the estimators that are not sums over blocks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from binfit.arrays import FloatArray, IntArray
from binfit.design.build import build_block
from binfit.design.conditioning import Basis, choose_basis
from binfit.design.groups import Grouping, encode_crossed_groups
from binfit.design.learn import learn_spec
from binfit.design.observations import DesignBlock, Observations
from binfit.design.sample import Sample
from binfit.errors import InputError
from binfit.estimators.base import ModelData
from binfit.execution.executor import Executor
from binfit.execution.store import PartitionStore
from binfit.linalg.matrix import BlockMatrix

_BLOCK_CELLS = 1 << 18
_VECTOR_FIELDS = ("y", "weight", "offset", "trials", "frequency_weights", "sampling_weights")


class InMemoryRows(NamedTuple):
    sample: Sample
    x: FloatArray  # one row for each column
    y: FloatArray
    weight: FloatArray | None
    offset: FloatArray | None
    trials: FloatArray | None
    frequency_weights: FloatArray | None
    sampling_weights: FloatArray | None
    groups: tuple[IntArray, ...]  # the codes of the absorbed factors
    row_indices: IntArray | None  # in the sample; None if these are all its rows, in order
    cluster_cache: dict[str, IntArray]

    @property
    def executor(self) -> Executor:
        return self.sample.observations.executor

    @property
    def weights(self) -> FloatArray:
        return np.broadcast_to(1.0, len(self.y)) if self.weight is None else self.weight

    @property
    def counts(self) -> FloatArray:
        return self.weights if self.sampling_weights is None else np.rint(self.weights / self.sampling_weights)

    def encode_clusters(self, clusters: Sequence[Grouping]) -> tuple[IntArray, ...]:
        def encode_variable(grouping: Grouping) -> IntArray:
            if (name := grouping.node.text) not in self.cluster_cache:
                codes = np.concatenate(
                    list(self.sample.observations.map(lambda rows: grouping.encode_groups(rows.frame)))
                )
                self.cluster_cache[name] = codes if self.row_indices is None else codes.take(self.row_indices)
            return self.cluster_cache[name]

        return tuple(map(encode_variable, clusters))

    def reorder_rows(self, indices: IntArray) -> InMemoryRows:
        """Only the rows at `indices`, in that order. The new x overwrites the old one."""

        def take_values(values: Any) -> Any:
            return None if values is None else values.take(indices, mode="clip")

        x = self.x.reshape(-1)[: len(self.x) * len(indices)].reshape(len(self.x), len(indices))
        for column, values in enumerate(self.executor.map(take_values, self.x)):  # overwrites only columns already read
            x[column] = values
        vectors = self.executor.map(take_values, (getattr(self, field) for field in _VECTOR_FIELDS))
        return self._replace(
            **dict(zip(_VECTOR_FIELDS, vectors)),
            x=x,
            groups=tuple(self.executor.map(take_values, self.groups)),
            row_indices=indices.astype(np.uint32) if self.row_indices is None else take_values(self.row_indices),
            cluster_cache={},
        )

    def split_rows(self, column_count: int) -> list[slice]:
        """Row ranges whose temporaries fit in the CPU cache."""
        step = max(2_048, min(32_768, _BLOCK_CELLS // max(column_count, 1)))
        return [slice(start, start + step) for start in range(0, len(self.y), step)]

    def to_block(self, x: FloatArray) -> DesignBlock:
        return DesignBlock(BlockMatrix.from_columns(x), self.y, self.weight, self.offset, self.trials is not None)

    def to_blocks(self, x: FloatArray) -> PartitionStore[DesignBlock]:
        return PartitionStore.from_items(self.executor, map(self.to_block(x).take_rows, self.split_rows(len(x))))

    def transform_columns(
        self, x: FloatArray, intercept: bool = False, pivot_order: IntArray | None = None
    ) -> tuple[Basis, FloatArray]:
        """A well-conditioned basis for the columns `x`, and the columns in that basis."""
        basis = choose_basis(self.to_blocks(x), intercept, pivot_order)
        is_unchanged = basis.whitening is None and len(basis.kept) == len(x)
        return basis, x if is_unchanged else basis.transform_matrix(BlockMatrix.from_columns(x)).to_dense()


def gather_rows(data: ModelData) -> InMemoryRows:
    """x has the design's columns, followed by those of the excluded instruments."""
    spec, sample, formula = data.spec, data.sample, data.spec.formula
    factors = [[data.get_grouping(node) for node in factor] for factor in formula.absorbed]
    if any(math.prod(len(grouping.levels) for grouping in factor) > 2**62 for factor in factors):
        raise InputError("An absorbed combination has too many cells. Cross fewer columns with ^.", "limit")
    first_stage, excluded = None, np.arange(0)
    if formula.endogenous:
        first_stage = learn_spec(formula.to_first_stage(), sample)
        excluded = np.arange(
            first_stage.codings[-len(formula.instruments)].column_range.start, len(first_stage.columns)
        )
    column_count = len(spec.columns) + len(excluded)
    purpose = "A model with absorbed effects or instruments"
    sample.observations.executor.require_memory(8 * sample.row_count * (4 * column_count + 16), purpose)

    def extract_arrays(rows: Observations) -> tuple[FloatArray, list[Any]]:
        block = build_block(spec, rows)
        x = block.x.to_dense()
        if first_stage:
            x = np.vstack([x, build_block(first_stage, rows).x.select_columns(excluded).to_dense()])
        vectors = [block.y, block.weight, block.offset, rows.trials, rows.frequency_weights, rows.sampling_weights]
        return x, [*vectors, *(encode_crossed_groups(factor, rows.frame) for factor in factors)]

    x, end, vectors_by_block = np.empty((column_count, sample.row_count)), 0, []
    for columns, block_vectors in sample.observations.map(extract_arrays):
        x[:, end : (end := end + columns.shape[1])] = columns
        vectors_by_block.append(block_vectors)
    vectors: list[Any] = [None if parts[0] is None else np.concatenate(parts) for parts in zip(*vectors_by_block)]
    groups = tuple(vectors[len(_VECTOR_FIELDS) :])
    return InMemoryRows(
        sample, x, **dict(zip(_VECTOR_FIELDS, vectors)), groups=groups, row_indices=None, cluster_cache={}
    )


def is_nested(inner_codes: IntArray, outer_codes: IntArray) -> bool:
    outer_by_inner = np.zeros(int(inner_codes.max()) + 1, outer_codes.dtype)
    outer_by_inner[inner_codes] = outer_codes
    return np.array_equal(outer_by_inner.take(inner_codes), outer_codes)
