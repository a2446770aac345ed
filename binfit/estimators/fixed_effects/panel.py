"""Drop the groups that carry no information, and demean the remaining rows on the absorbed factors."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from binfit.arrays import BoolArray, FloatArray, IntArray
from binfit.design.absorbed import AbsorbedFactor
from binfit.design.groups import renumber_codes
from binfit.design.spec import DesignSpec
from binfit.errors import InputError, format_count, format_list
from binfit.estimators.base import AbsorbedEstimate, GroupCount, ModelData, describe_dropped_columns
from binfit.estimators.fixed_effects.projection import AbsorbedFactors, Projection
from binfit.estimators.in_memory import InMemoryRows
from binfit.messages import Message


class Panel(Struct, frozen=True, kw_only=True):
    """The informative rows, sorted by the largest factor. Their x is its residual on the factors."""

    rows: InMemoryRows
    projection: Projection
    factors: tuple[AbsorbedFactor, ...]  # in the formula's order
    factor_order: list[int]  # of `rows.groups`: indices into `factors`, largest first
    dropped_groups: Mapping[str, GroupCount]  # by reason
    column_effects: FloatArray  # what demeaning removed from each column
    is_absorbed_column: BoolArray

    @property
    def parameter_count(self) -> int:
        return 1 + sum(len(factor.keys) - 1 for factor in self.factors)

    def to_formula_order(self, effects: FloatArray) -> FloatArray:
        parts = np.split(effects, np.cumsum(self.projection.factors.sizes)[:-1], axis=-1)
        return np.concatenate([parts[index] for index in np.argsort(self.factor_order)], axis=-1)

    def to_sorted_order(self, effects: FloatArray) -> FloatArray:
        return effects[..., np.argsort(self.to_formula_order(np.arange(effects.shape[-1])))]

    def append_effects(self, beta: FloatArray, effects: FloatArray | float = 0.0) -> FloatArray:
        """`beta` followed by the effects for the original columns, given `effects` for the demeaned ones."""
        original_effects = effects - beta @ self.column_effects[: beta.shape[-1]]
        return np.concatenate([beta, self.to_formula_order(original_effects)], axis=-1)

    def describe_dropped(self, spec: DesignSpec, kept: IntArray) -> list[Message]:
        is_absorbed = self.is_absorbed_column[: len(spec.columns)]
        reason = f"absorbed by {format_list(factor.label for factor in self.factors)}"
        return [
            *(
                Message(
                    "dropped_groups",
                    f"Dropped {format_count(count.groups, 'group')} ({format_count(count.rows, 'row')}) with {cause}.",
                )
                for cause, count in self.dropped_groups.items()
            ),
            *describe_dropped_columns(spec, np.flatnonzero(~is_absorbed), reason),
            *describe_dropped_columns(spec, np.union1d(kept, np.flatnonzero(is_absorbed))),
        ]

    def to_absorbed_estimate(self) -> AbsorbedEstimate:
        def is_absorbed(values: FloatArray) -> bool:
            residuals = (values - values.mean())[None]
            total = np.square(residuals).sum()
            self.projection.demean_columns(residuals)
            return bool(np.square(residuals).sum() <= 1e-16 * total)

        assert self.rows.row_indices is not None
        return AbsorbedEstimate(
            factors=self.factors,
            n=round(self.rows.counts.sum()),
            dropped_groups=self.dropped_groups,
            row_indices=self.rows.row_indices,
            is_absorbed=is_absorbed,
        )


def build_panel(
    data: ModelData, rows: InMemoryRows, is_binomial: bool, dropped_before: Mapping[str, GroupCount] = {}
) -> Panel:
    """Drops groups of one row and, if `is_binomial`, of one outcome. Overwrites `rows.x`."""
    dropped = dict(dropped_before)
    rows, keys, order = _select_informative_rows(rows, is_binomial, dropped)
    x, weights, sorted_factors = rows.x, np.ascontiguousarray(rows.weights), AbsorbedFactors(rows.executor, rows.groups)
    means = x.mean(axis=1)
    x -= means[:, None]
    total_squares, projection = np.einsum("ij,ij->i", x, x), Projection(sorted_factors, weights)
    column_effects = projection.demean_columns(x)
    column_effects[:, : sorted_factors.first_level_count] += means[:, None]
    is_absorbed = np.einsum("ij,ij->i", x, x) <= 1e-16 * total_squares + 1e-28 * len(weights) * means**2
    x[is_absorbed] = 0
    components = projection.find_connected_components()
    by_factor = (
        {} if components is None else dict(zip(order, np.split(components, np.cumsum(sorted_factors.sizes)[:-1])))
    )
    factors = tuple(
        AbsorbedFactor(tuple(map(data.get_grouping, nodes)), keys[index], by_factor.get(index))
        for index, nodes in enumerate(data.spec.formula.absorbed)
    )
    return Panel(
        rows=rows,
        projection=projection,
        factors=factors,
        factor_order=order,
        dropped_groups=dropped,
        column_effects=column_effects,
        is_absorbed_column=is_absorbed,
    )


def drop_panel_rows(data: ModelData, panel: Panel, is_dropped: BoolArray) -> Panel:
    rows = panel.rows
    groups = tuple(
        factor.keys[rows.groups[index]] for factor, index in zip(panel.factors, np.argsort(panel.factor_order))
    )
    rows = rows._replace(x=rows.x + panel.projection.factors.expand_effects(panel.column_effects), groups=groups)
    return build_panel(data, rows.reorder_rows(np.flatnonzero(~is_dropped)), True, panel.dropped_groups)


def _select_informative_rows(
    rows: InMemoryRows, is_binomial: bool, dropped: dict[str, GroupCount]
) -> tuple[InMemoryRows, list[IntArray], list[int]]:
    """The sorted rows, each factor's remaining keys, and the factors by size. Adds to `dropped`."""
    keys, codes = zip(*rows.executor.map(renumber_codes, rows.groups))
    counts = _drop_groups(rows, codes, is_binomial, dropped)
    if not counts.any():
        raise InputError(
            f"No rows are left: every absorbed group has {' or '.join(dropped)}. Absorb a coarser factor.", "no_rows"
        )
    is_retained = [
        np.bincount(factor, counts) > 0 if dropped else np.ones(len(levels), bool)
        for levels, factor in zip(keys, codes)
    ]
    order = sorted(range(len(keys)), key=lambda index: -np.count_nonzero(is_retained[index]))
    indices = _sort_rows(codes[order[0]], np.flatnonzero(counts))
    groups = tuple(
        rows.executor.map(lambda index: (np.cumsum(is_retained[index]) - 1).take(codes[index].take(indices)), order)
    )
    retained_keys = [levels[mask] for levels, mask in zip(keys, is_retained)]
    return rows._replace(groups=()).reorder_rows(indices)._replace(groups=groups), retained_keys, order


def _drop_groups(
    rows: InMemoryRows, codes: Sequence[IntArray], is_binomial: bool, dropped: dict[str, GroupCount]
) -> FloatArray:
    """Each row's observations, which are 0 if it is dropped. Repeats until no factor has a group to drop."""
    counts, unchanged_count, iteration = np.array(rows.counts), 0, 0
    while unchanged_count < len(codes):
        factor = codes[iteration % len(codes)]
        sizes = np.bincount(factor, counts)
        masks = {"one row": sizes == 1}
        if is_binomial:
            events = np.rint(np.bincount(factor, counts * rows.y))
            masks["a constant outcome"] = (sizes > 1) & ((events == 0) | (events == sizes))
        iteration, unchanged_count = iteration + 1, unchanged_count + 1
        for reason, mask in masks.items():
            if mask.any():
                before = dropped.get(reason, GroupCount(0, 0))
                dropped[reason] = GroupCount(before.groups + int(mask.sum()), before.rows + int(sizes[mask].sum()))
                counts[mask.take(factor)] = 0
                unchanged_count = 1
    return counts


def _sort_rows(codes: IntArray, indices: IntArray) -> IntArray:
    """`indices` in the order of their codes: a stable argsort, through numpy's much faster plain sort."""
    packed = codes.take(indices).astype(np.int64, copy=False)
    packed <<= 32
    packed |= indices
    packed.sort()
    packed &= 0xFFFF_FFFF
    return packed


def require_variation(x: FloatArray) -> None:
    if not len(x):
        raise InputError("The absorbed factors leave no variation in any predictor. Absorb fewer.", "constant")
