"""Conditional logit: each group's outcomes, given its number of events m.

    ℓ = Σ log Pr(y) − log Pr(Σ Y = m)

Any shift of a group's η cancels, so it is chosen to make m likely. Pr(Σ Y = m) is then a recursion on probabilities
that cannot overflow. A forward and a backward sweep give the exact gradient and Hessian, for many groups at once.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray, IntArray
from binfit.estimators.in_memory import InMemoryRows
from binfit.estimators.likelihood import get_max_abs
from binfit.execution.store import PartitionStore
from binfit.linalg.cholesky import Cholesky
from binfit.links import LOGIT
from binfit.optimize.newton import Evaluation

_BATCH_CELLS = 1 << 16


class GroupBatch(NamedTuple):
    """Groups of similar size along the last axis, padded with rows whose event probability is 0."""

    x: FloatArray  # by row, column and group
    y: FloatArray
    offset: FloatArray  # −∞ in the padding
    events: IntArray
    weight: FloatArray
    first_rows: IntArray


def build_group_batches(rows: InMemoryRows, x: FloatArray) -> PartitionStore[GroupBatch]:
    """Batch the groups of `rows`, which are sorted by group and hold no counts. `x` has one row per column.

    Raises InputError if the recursion would exceed the memory limit.
    """
    source_rows = (
        np.arange(len(rows.y))
        if rows.frequency_weights is None
        else np.repeat(np.arange(len(rows.y)), rows.frequency_weights.astype(int))
    )
    groups = rows.groups[0][source_rows]
    sizes, events = np.bincount(groups), np.bincount(groups, rows.y[source_rows]).astype(np.intp)
    starts, is_flipped = np.cumsum(sizes) - sizes, 2 * events > sizes  # by symmetry, count the rarer outcome
    events = np.where(is_flipped, sizes - events, events)
    remedy = "use <option:fe_method=corrected>, which suits large groups"
    rows.executor.require_memory(
        16 * float((sizes * events).max()) + 16 * len(source_rows) * len(x), "The conditional logit", remedy
    )

    def build_batch(members: IntArray) -> GroupBatch:
        position = np.arange(sizes[members].max())[:, None]
        is_present = position < sizes[members]
        index = source_rows[starts[members] + position * is_present]
        sign = np.where(is_flipped[members], -1.0, 1.0)
        offset = np.where(is_present, 0.0 if rows.offset is None else rows.offset[index] * sign, -np.inf)
        values = np.ascontiguousarray((x[:, index] * sign).transpose(1, 0, 2))
        weight = np.ones(len(members)) if rows.sampling_weights is None else rows.sampling_weights[index[0]]
        return GroupBatch(
            values, is_present & (rows.y[index] != is_flipped[members]), offset, events[members], weight, index[0]
        )

    return PartitionStore.from_items(
        rows.executor, rows.executor.map(build_batch, _iter_similar_groups(sizes, events, len(x)))
    )


def _iter_similar_groups(sizes: IntArray, events: IntArray, width: int) -> Iterator[IntArray]:
    size_classes = np.ceil(2 * np.log2(sizes))
    for size_class in np.unique(size_classes):
        members = np.flatnonzero(size_classes == size_class)
        members = members[np.argsort(-events[members], kind="stable")]
        while len(members):
            count = max(1, _BATCH_CELLS // ((events[members[0]] + 1) * width))
            yield members[:count]
            members = members[count:]


class ConditionalLikelihood(NamedTuple):
    batches: PartitionStore[GroupBatch]

    def __call__(self, beta: FloatArray, with_curvature: bool) -> Evaluation:
        self.batches.executor.report_progress("Fitting", None)
        value, scores, hessian, max_abs_etas = self.batches.sum(partial(_evaluate_batch, beta, with_curvature))
        gradient = np.hstack(scores).sum(axis=1)
        return Evaluation(value, gradient, Cholesky(hessian) if with_curvature else None, max(max_abs_etas))

    def compute_group_scores(self, beta: FloatArray) -> tuple[FloatArray, IntArray]:
        """Each group's gradient, and one of its rows."""
        scores = self.batches.sum(partial(_evaluate_batch, beta, False))[1]
        return np.hstack(scores), np.concatenate(list(self.batches.map(lambda batch: batch.first_rows)))


def _center_eta(eta: FloatArray, events: IntArray) -> FloatArray:
    """Shift each group's η until its expected event count is close to `events`."""
    ordered = np.sort(eta, axis=0)
    group = np.arange(eta.shape[1])
    eta = eta - (ordered[-events, group] + ordered[-events - 1, group]) / 2
    for _ in range(50):
        mean, density = LOGIT.mean_and_density(eta)
        residual, variance = events - mean.sum(axis=0), density.sum(axis=0)
        if (residual**2 <= 4 * variance + 1).all():
            break
        eta = eta + np.clip(residual / (variance + 1e-9), -2, 2)
    return np.asarray(eta)


def _evaluate_batch(
    beta: FloatArray, with_curvature: bool, batch: GroupBatch
) -> tuple[float, list[FloatArray], FloatArray, list[float]]:
    x, (length, width, groups) = batch.x, batch.x.shape
    linear_predictor = beta @ x
    eta = _center_eta(linear_predictor + batch.offset, batch.events)
    p, q, max_events = LOGIT.mean(eta), LOGIT.mean(-eta), int(batch.events.max())
    # backward[t, j] = Pr(rows t onward contain m − j events)
    backward = np.zeros((length + 1, max_events + 2, groups))
    backward[length, batch.events, np.arange(groups)] = 1
    for t in range(length - 1, -1, -1):
        backward[t, :-1] = q[t] * backward[t + 1, :-1] + p[t] * backward[t + 1, 1:]
    normalizer = backward[0, 0]
    # forward[j] = Pr(rows before t contain j events);  moment[j] = E[Σ x over those events; count = j]
    forward, moment = np.zeros((max_events + 1, groups)), np.zeros((max_events + 1, width * with_curvature, groups))
    forward[0] = 1
    inclusion, pair_moments = (np.empty((length, groups)), np.empty((length, width * with_curvature, groups)))
    for t in range(length):
        state_count = min(t + 1, max_events)
        backward_terms, scale = backward[t + 1, 1 : state_count + 1], p[t] / normalizer
        inclusion[t] = scale * np.einsum("jg,jg->g", forward[:state_count], backward_terms)
        if with_curvature:
            pair_moments[t] = scale * np.einsum("jkg,jg->kg", moment[:state_count], backward_terms)
            increment = forward[:state_count, None] * x[t]
            increment += moment[:state_count]
            increment *= p[t]
            moment[:state_count] *= q[t]
            moment[1 : state_count + 1] += increment
        increment = forward[:state_count] * p[t]
        forward[:state_count] *= q[t]
        forward[1 : state_count + 1] += increment
    value = (LOGIT.log_probability(eta, 2.0 * batch.y - 1).sum(axis=0) - np.log(normalizer)) @ batch.weight
    hessian = np.zeros((width, width))
    if with_curvature:
        mean = np.einsum("tkg,tg->kg", x, inclusion)
        half = ((pair_moments + inclusion[:, None] * x / 2) * batch.weight @ x.transpose(0, 2, 1)).sum(axis=0)
        hessian = half + half.T - mean * batch.weight @ mean.T
    return (
        float(value),
        [np.einsum("tkg,tg->kg", x, batch.y - inclusion) * batch.weight],
        hessian,
        [get_max_abs(linear_predictor)],
    )
