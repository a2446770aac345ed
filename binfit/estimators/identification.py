"""Find the directions of β that one cluster determines, where effects may be absorbed.

Removing more clusters can only enlarge the null space of the demeaned columns. So bisection over the clusters finds
every direction, and each step needs only the null space of the step before.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from binfit.arrays import FloatArray, IntArray
from binfit.design.groups import renumber_codes
from binfit.estimators.fixed_effects.projection import AbsorbedFactors, Projection
from binfit.estimators.in_memory import InMemoryRows
from binfit.inference.identification import make_single_cluster_space
from binfit.inference.wald import SingleClusterSpace
from binfit.linalg.cholesky import Cholesky

_SCREENING_ROWS = 8_192


def search_single_cluster_space(
    rows: InMemoryRows, designs: Sequence[FloatArray], cluster_codes: Sequence[IntArray], bread: FloatArray
) -> SingleClusterSpace | None:
    """Each of `designs` must identify β without any one cluster, or without any one row if there are no clusters."""
    directions = [
        basis for x in designs for codes in cluster_codes or (None,) for basis in _iter_directions(rows, x, codes)
    ]
    return make_single_cluster_space(directions, bread)


def _iter_directions(rows: InMemoryRows, x: FloatArray, cluster_codes: IntArray | None) -> Iterator[FloatArray]:
    # Two disjoint subsets that each identify β prove that no cluster is essential.
    head = np.arange(min(len(rows.y), max(_SCREENING_ROWS, 50 * len(x))))
    is_first = head < len(head) // 2 if cluster_codes is None else renumber_codes(cluster_codes[head])[1] % 2 == 0
    candidates = Cholesky(np.dot(x, x.T)).root
    if not any(len(_find_null_space(rows, x, head[half], candidates)) for half in (is_first, ~is_first)):
        return
    codes = np.arange(len(rows.y)) if cluster_codes is None else renumber_codes(cluster_codes)[1]
    # A row with a frequency weight is several observations, and removing one leaves the others.
    is_removable = (
        np.ones(len(codes), bool)
        if cluster_codes is not None or rows.frequency_weights is None
        else rows.frequency_weights == 1
    )
    pending = [(np.unique(codes[is_removable]), candidates)]
    while pending:
        clusters, candidates = pending.pop()
        is_removed = np.isin(codes, clusters, kind="table")
        if not len(candidates := _find_null_space(rows, x, np.flatnonzero(~is_removed), candidates)):
            continue
        if len(clusters) == 1:
            yield candidates
            continue
        if len(candidates) == 1:  # the cluster with the largest sum of squares is nearly always the one
            largest = clusters[np.bincount(codes, np.square(candidates[0] @ x))[clusters].argmax()]
            if len(_find_null_space(rows, x, np.flatnonzero(codes != largest), candidates)):
                yield candidates
                continue
        pending += [(clusters[0::2], candidates), (clusters[1::2], candidates)]


def _find_null_space(rows: InMemoryRows, x: FloatArray, row_indices: IntArray, candidates: FloatArray) -> FloatArray:
    """The combinations of `candidates` that the rows at `row_indices` do not identify."""
    if not len(row_indices):
        return candidates
    values = candidates @ x.take(row_indices, axis=1)
    if rows.groups:
        factors = AbsorbedFactors(rows.executor, [renumber_codes(codes.take(row_indices))[1] for codes in rows.groups])
        Projection(factors, np.ones(len(row_indices))).demean_columns(values)
    eigenvalues, vectors = np.linalg.eigh(np.dot(values, values.T))
    return np.asarray(vectors[:, eigenvalues < 1e-13].T @ candidates)
