"""Build the estimation sample from a table: apply the filter, drop incomplete rows, evaluate weights and outcome."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from binfit.arrays import BoolArray, FloatArray, IntArray
from binfit.design.evaluate import evaluate_expression, evaluate_numbers, require_finite
from binfit.design.frame import Frame, is_missing
from binfit.design.observations import Observations, multiply_weights
from binfit.design.outcome import Outcome, encode_binary_outcome, evaluate_counts, evaluate_nonnegative, learn_event
from binfit.design.transforms import TransformState, TransformStates, learn_basis, sum_weighted
from binfit.errors import InputError, format_count, format_list, quote_text
from binfit.execution.quantiles import WeightedValues
from binfit.execution.store import PartitionStore, add_results
from binfit.formula.functions import BASIS_FUNCTIONS, bind_arguments, classify_column_uses, find_compared_columns
from binfit.formula.parser import Node
from binfit.formula.terms import Formula
from binfit.linalg.matrix import get_ones
from binfit.readers.batch import RowBatch
from binfit.readers.columns import Schema
from binfit.readers.selection import ColumnSelection
from binfit.readers.table import InputTable


class ColumnRoles(NamedTuple):
    """The columns that a run uses in addition to those of its formulas."""

    where: Node | None = None
    trials: Node | None = None
    frequency: Node | None = None
    sampling: Node | None = None
    groups: tuple[Node, ...] = ()  # clusters

    @property
    def weights(self) -> list[Node]:
        return [node for node in (self.trials, self.frequency, self.sampling) if node]


class DroppedRows(NamedTuple):
    filtered: int = 0
    incomplete: int = 0
    weightless: int = 0  # with zero weight or zero trials
    missing: Mapping[str, int] = {}  # by column


class Sample(NamedTuple):
    observations: PartitionStore[Observations]
    schema: Schema
    outcome: Outcome
    states: TransformStates  # of the transforms in the outcome
    dropped: DroppedRows
    row_count: int
    n: float  # observations: rows expanded by their trials and frequency weights
    weight: float
    mean: float  # of the outcome
    mean_sampling_weight: float = 1.0  # before the sampling weights are scaled to a mean of 1

    def with_observations(self, observations: PartitionStore[Observations]) -> Sample:
        row_count, n, weight, events = observations.sum(_compute_totals)
        return self._replace(
            observations=observations, row_count=row_count, n=n, weight=weight, mean=events / weight if weight else 0.0
        )

    def filter_rows(self, predicate: Callable[[Observations], BoolArray]) -> Sample:
        return self.with_observations(
            self.observations.map_cached(
                lambda observations: observations.take_rows(np.flatnonzero(predicate(observations)))
            )
        )

    def select_rows(self, row_indices: IntArray) -> Sample:
        """Only the rows with these indices in the sample."""
        if len(row_indices) == self.row_count:
            return self
        is_selected = np.zeros(self.row_count, bool)
        is_selected[row_indices] = True
        masks = np.split(
            is_selected, np.cumsum(list(self.observations.map(lambda observations: len(observations.y))))[:-1]
        )
        return self.with_observations(
            self.observations.with_indices().map_cached(lambda pair: pair[1].take_rows(np.flatnonzero(masks[pair[0]])))
        )

    def expand_counts(self) -> Sample:
        return (
            self.with_observations(self.observations.map_cached(Observations.expand_counts))
            if self.outcome.kind == "counts"
            else self
        )


def _compute_totals(observations: Observations) -> tuple[int, float, float, float]:
    ones = get_ones(len(observations.y))
    return (
        len(ones),
        sum_weighted(ones, observations.counts),
        sum_weighted(ones, observations.weight),
        sum_weighted(observations.y, observations.weight),
    )


def select_columns(expressions: Iterable[Node], roles: ColumnRoles, groups: Iterable[Node] = ()) -> ColumnSelection:
    groups = [*groups, *roles.groups]
    names: dict[str, None] = {}
    labelled = {node.value for node in groups if node.kind == "name"}
    used_as_values: set[str] = set()
    compared: set[str] = set()
    group_node_ids = {id(node) for node in groups if node.kind == "name"}
    # Plain columns come first, so that they are contiguous in a batch.
    for node in (
        *sorted(expressions, key=lambda node: node.kind != "name"),
        *roles.weights,
        *groups,
        *filter(None, [roles.where]),
    ):
        names |= dict.fromkeys(node.get_names())
        if id(node) not in group_node_ids:
            as_labels, as_values = classify_column_uses(node)
            labelled |= as_labels
            used_as_values |= as_values
            compared |= find_compared_columns(node)
    return ColumnSelection(
        tuple(names), frozenset(labelled), frozenset(labelled - used_as_values), compared=frozenset(compared)
    )


def evaluate_filter(where: Node, frame: Frame) -> tuple[BoolArray, dict[str, BoolArray]]:
    """The rows that satisfy `where`, and by column the rows for which a missing value leaves it undecided."""
    if basis_calls := [node for node in where.iter_nodes() if node.is_call(*BASIS_FUNCTIONS)]:
        raise basis_calls[0].make_error("A filter cannot use a transform that learns from the data.")
    if (value := evaluate_numbers(where, frame)).kind != "logical" and not np.isin(
        np.nan_to_num(value.values), (0, 1)
    ).all():
        raise where.make_error("<option:where> needs a condition, such as 'age >= 18'.")
    if not (undecided := np.isnan(value.values)).any():
        return np.asarray(value.values == 1), {}
    missing = find_missing_cells([where], frame)
    if (unexplained := undecided & ~np.logical_or.reduce([np.zeros(frame.row_count, bool), *missing.values()])).any():
        missing[where.text] = unexplained
    return np.asarray(value.values == 1), missing


def find_missing_cells(expressions: Iterable[Node], frame: Frame) -> dict[str, BoolArray]:
    """By column, the rows in which its missing value makes an expression missing."""
    missing_by_column: dict[str, BoolArray] = {}
    for node in expressions:
        if node.kind == "name":
            if frame.is_nullable(node.value):
                missing_by_column[node.value] = is_missing(frame.get_stored_value(node.value))
            continue
        nullable_names = [name for name in node.get_names() if frame.is_nullable(name)]
        if (has_literal := any(child.kind == "missing" for child in node.iter_nodes())) or nullable_names:
            unexplained = is_missing_result = is_missing(evaluate_expression(node, frame))
            for name in nullable_names:
                is_missing_cell = is_missing_result & is_missing(frame.get_stored_value(name))
                missing_by_column[name] = missing_by_column.get(name, False) | is_missing_cell
                unexplained = unexplained & ~is_missing_cell
            if has_literal:
                missing_by_column[node.text] = unexplained
    return {name: is_missing_cell for name, is_missing_cell in missing_by_column.items() if is_missing_cell.any()}


def find_complete_rows(expressions: Iterable[Node], frame: Frame) -> BoolArray:
    return np.asarray(
        ~np.logical_or.reduce([np.zeros(frame.row_count, bool), *find_missing_cells(expressions, frame).values()])
    )


def build_sample(
    table: InputTable,
    formula: Formula,
    expressions: Sequence[Node],
    roles: ColumnRoles,
    outcome: Outcome | None,
    event: str | None = None,
    states: TransformStates | None = None,
    must_vary: bool = True,
    release_input: bool = False,
) -> Sample:
    """The rows of `table` that pass the filter and are complete for `expressions`.

    `outcome` is None for a binary outcome whose levels are to be inferred. `release_input` empties `table`, which
    lowers peak memory; otherwise it can give further samples. Raises InputError if no row remains.
    """
    required = [*expressions, *roles.weights, *roles.groups]
    filtered_batches = table.batches.map_cached(
        partial(_filter_batch, table.schema, formula, required, roles), consume=release_input
    )
    row_count, dropped_counts = filtered_batches.sum(lambda pair: (pair[0].frame.row_count, pair[1]))
    dropped = DroppedRows(*dropped_counts)
    if not row_count:
        raise _make_no_rows_error(dropped)
    unencoded = filtered_batches.map_lazy(lambda pair: pair[0])
    states = learn_states(formula.outcomes, unencoded) if states is None else states
    outcome = outcome or learn_event(
        formula.outcome, unencoded.map_lazy(lambda observations: observations.frame), event, states, must_vary
    )
    mean_sampling_weight = 1.0
    if roles.sampling:
        count, weight = unencoded.sum(lambda observations: _compute_totals(observations)[1:3])
        mean_sampling_weight = weight / count

    def encode_outcome(pair: tuple[Observations, object]) -> Observations:
        observations = pair[0]
        frame, y, weights = observations.frame, observations.y, observations.sampling_weights
        if outcome.kind == "binary":
            y = encode_binary_outcome(formula.outcome, outcome, frame, states)
        elif outcome.kind == "continuous":
            y = require_finite(formula.outcome, evaluate_numbers(formula.outcome, frame, states), frame).values
        return observations._replace(y=y, sampling_weights=None if weights is None else weights / mean_sampling_weight)

    encoded = filtered_batches.map_cached(encode_outcome, consume=True)
    sample = Sample(encoded, table.schema, outcome, states, dropped, 0, 0, 0, 0, mean_sampling_weight)
    return sample.with_observations(encoded)


def _filter_batch(
    schema: Schema, formula: Formula, required: Sequence[Node], roles: ColumnRoles, batch: RowBatch
) -> tuple[Observations, tuple[int, int, int, dict[str, int]]]:
    frame = Frame(batch, schema)
    undecided: dict[str, BoolArray] = {}
    if roles.where:
        is_selected, undecided = evaluate_filter(roles.where, frame)
        frame = frame if is_selected.all() else frame.take_rows(is_selected)
    retained_count = frame.row_count + int(np.count_nonzero(np.logical_or.reduce(list(undecided.values()))))
    if missing := find_missing_cells(required, frame):
        frame = frame.take_rows(~np.logical_or.reduce(list(missing.values())))
    y: FloatArray = get_ones(frame.row_count)
    trials = None
    if formula.failures or roles.trials:
        successes, trials = evaluate_counts(formula.outcome, formula.failures, roles.trials, frame)
        y = successes / trials
    frequency = evaluate_nonnegative(roles.frequency, frame, "Frequency weights", True) if roles.frequency else None
    sampling = evaluate_nonnegative(roles.sampling, frame, "Sampling weights", False) if roles.sampling else None
    observations = Observations(frame, y, trials, frequency, sampling)
    if (weight := multiply_weights(observations.counts, sampling)) is not None and not weight.all():
        observations = observations.take_rows(np.flatnonzero(weight))
    missing_counts = add_results(
        *({name: int(np.count_nonzero(mask)) for name, mask in masks.items()} for masks in (undecided, missing))
    )
    return observations, (
        batch.row_count - retained_count,
        retained_count - frame.row_count,
        frame.row_count - observations.frame.row_count,
        missing_counts,
    )


def _make_no_rows_error(dropped: DroppedRows) -> InputError:
    causes = [
        f"<option:where> excludes {format_count(dropped.filtered, 'row')}" if dropped.filtered else "",
        f"{dropped.incomplete:,} lack a value of {format_list(map(quote_text, dropped.missing))}"
        if dropped.missing
        else "",
        f"{dropped.weightless:,} have a weight or trials of zero" if dropped.weightless else "",
    ]
    return InputError(f"No rows are left: {format_list(filter(None, causes))}.", "no_rows")


def learn_states(expressions: Iterable[Node], observations: PartitionStore[Observations]) -> TransformStates:
    states: dict[str, TransformState] = {}
    for expression in expressions:
        calls = [node for node in expression.iter_nodes() if node.is_call(*BASIS_FUNCTIONS)]
        for call in reversed(calls):  # inner calls first
            if call.text not in states:
                argument = partial(_evaluate_argument, bind_arguments(call)["x"], dict(states))
                states[call.text] = learn_basis(call, observations.map_lazy(argument))
    return states


def _evaluate_argument(node: Node, states: TransformStates, observations: Observations) -> WeightedValues:
    return require_finite(
        node, evaluate_numbers(node, observations.frame, states), observations.frame
    ).values, observations.counts
