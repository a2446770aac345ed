"""Transforms that learn from the data: scale(), poly(), ns() and bs(), each equal to R's.

poly:    P₀ = 1,  Pₖ₊₁ = (u − αₖ) Pₖ − (‖Pₖ‖² / ‖Pₖ₋₁‖²) Pₖ₋₁,  where u is x standardized.
splines: cubic B-splines on knots at quantiles, stored as one polynomial for each interval.
"""

import math
from collections.abc import Mapping
from functools import lru_cache, partial

import numpy as np

from binfit.arrays import FloatArray
from binfit.design.frame import Numbers
from binfit.execution.quantiles import WeightedValues, compute_quantiles
from binfit.execution.store import PartitionStore
from binfit.formula.functions import bind_arguments, parse_number_literal
from binfit.formula.parser import Node

type TransformState = Mapping[str, tuple[float, ...]]
type TransformStates = Mapping[str, TransformState]  # by the call's text


def get_basis_width(call: Node) -> int:
    arguments = bind_arguments(call)
    return (
        1 if call.value == "scale" else int(parse_number_literal(arguments["degree" if call.value == "poly" else "df"]))
    )


def get_state_sizes(call: Node) -> dict[str, int]:
    width, arguments = get_basis_width(call), bind_arguments(call)
    if call.value in ("ns", "bs"):
        return {"knots": width + 1 if call.value == "ns" else width - 1}
    if "raw" in arguments and parse_number_literal(arguments["raw"]):
        return {}
    return {"mean": 1, "sd": 1} | ({"alpha": width, "norm": width + 1} if call.value == "poly" else {})


def sum_weighted(values: FloatArray, weights: FloatArray | None) -> float:
    return float(values.sum() if weights is None else values @ weights)


def compute_moments(store: PartitionStore[WeightedValues]) -> tuple[float, float, float]:
    """The count, the mean and the standard deviation (n − 1)."""
    count, total = store.sum(lambda part: (sum_weighted(np.ones(len(part[0])), part[1]), sum_weighted(*part)))
    mean = total / count
    squares = store.sum(lambda part: sum_weighted((part[0] - mean) ** 2, part[1]))
    return count, mean, math.sqrt(squares / (count - 1)) if count > 1 else 0.0


def learn_basis(call: Node, store: PartitionStore[WeightedValues]) -> TransformState:
    """Learn the state of the transform `call` from `store`. Raises InputError for too few distinct values."""
    sizes = get_state_sizes(call)
    too_few_values_error = call.make_error(
        "There are too few distinct values for this transform. Lower its degree or df, or remove it."
    )
    if "knots" in sizes:
        low, *interior_knots, high = compute_quantiles(store, np.linspace(0, 1, sizes["knots"])).tolist()
        if low == high or (interior_knots and (interior_knots[-1] == low or interior_knots[0] == high)):
            raise too_few_values_error
        # As in R, move a knot that equals a boundary one eighth of the way to the next knot.
        interior_knots = [
            low + (min(k for k in interior_knots if k > low) - low) / 8 if knot == low else knot
            for knot in interior_knots
        ]
        interior_knots = [
            high - (high - max(k for k in interior_knots if k < high)) / 8 if knot == high else knot
            for knot in interior_knots
        ]
        return {"knots": (low, *interior_knots, high)}
    if not sizes:
        return {}
    count, mean, sd = compute_moments(store)
    if not 1e-15 * abs(mean) < sd < math.inf:
        raise too_few_values_error
    state: TransformState = {"mean": (mean,), "sd": (sd,)}
    alpha, norm = list[float](), list[float]()
    for _ in range(sizes.get("norm", 0)):
        squares, moment = store.sum(
            partial(_sum_polynomial_moments, {**state, "alpha": tuple(alpha), "norm": tuple(norm)})
        )
        if squares < 1e-18 * count:
            raise too_few_values_error
        norm.append(squares)
        alpha.append(moment / squares)
    return {**state, "alpha": tuple(alpha[:-1]), "norm": tuple(norm)} if norm else state


def _sum_polynomial_moments(state: TransformState, part: WeightedValues) -> tuple[float, float]:
    u = (part[0] - state["mean"][0]) / state["sd"][0]
    square = _evaluate_polynomials(u, state, False)[0][-1] ** 2
    return sum_weighted(square, part[1]), sum_weighted(u * square, part[1])


def _evaluate_polynomials(
    u: FloatArray, state: TransformState, with_slopes: bool
) -> tuple[list[FloatArray], list[FloatArray]]:
    values, slopes = [np.zeros_like(u), np.ones_like(u)], [np.zeros_like(u)] * 2
    for degree, alpha in enumerate(state["alpha"]):
        ratio = state["norm"][degree] / state["norm"][max(degree - 1, 0)]
        if with_slopes:
            slopes.append(values[-1] + (u - alpha) * slopes[-1] - ratio * slopes[-2])
        values.append((u - alpha) * values[-1] - ratio * values[-2])
    return values[1:], slopes[1:]


def apply_basis(call: Node, state: TransformState, x: Numbers) -> Numbers:
    with_slopes = x.slope is not None
    slopes: FloatArray | float
    if "knots" in state:
        starts, table = _build_spline_segments(state["knots"], call.value == "ns")
        segment = np.searchsorted(starts[1:], x.values, "right")
        u = x.values - starts[segment]
        c0, c1, c2, c3 = (power.take(segment, axis=1) for power in table)
        values = c0 + u * (c1 + u * (c2 + u * c3))
        slopes = c1 + u * (2 * c2 + 3 * u * c3) if with_slopes else 0.0
    elif not state:
        values = np.cumprod(np.broadcast_to(x.values, (get_basis_width(call), len(x.values))), axis=0)
        slopes = np.array([k * x.values ** (k - 1) for k in range(1, len(values) + 1)]) if with_slopes else 0.0
    else:
        values, slopes = (x.values - state["mean"][0]) / state["sd"][0], 1 / state["sd"][0]
        if "alpha" in state:
            polynomials, derivatives = _evaluate_polynomials(values, state, with_slopes)
            norms = np.sqrt(state["norm"][1:])[:, None]
            values = np.array(polynomials[1:]) / norms
            slopes = slopes * np.array(derivatives[1:]) / norms if with_slopes else 0.0
    slope = None if x.slope is None else np.broadcast_to(slopes * x.slope, values.shape)
    if values.ndim > 1 and len(values) == 1:
        return Numbers(values[0], slope=None if slope is None else slope[0])
    return Numbers(values, slope=slope)


@lru_cache(64)
def _build_spline_segments(knots: tuple[float, ...], is_natural: bool) -> tuple[FloatArray, FloatArray]:
    """Each segment's origin, and the coefficients by power, column and segment. Cached: do not mutate them.

    The first and last segments extrapolate beyond the knots: linearly if `is_natural`, otherwise as cubics.
    """
    t = np.array([knots[0]] * 3 + list(knots) + [knots[-1]] * 3)
    spans = [k for k in range(len(t) - 1) if t[k] < t[k + 1]]
    segments = [(spans[0], t[0]), *((k, t[k]) for k in spans), (spans[-1], t[-1])]
    table = np.zeros((4, len(t) - 4, len(segments)))
    for index, (span, origin) in enumerate(segments):
        splines = np.zeros((len(t) - 1, 4))
        splines[span, 0] = 1
        for degree in (1, 2, 3):  # Cox and de Boor's recursion, on polynomials in x − origin
            width = (t[degree:] - t[:-degree])[:, None]
            ramp = np.roll(splines, 1, axis=1) + (origin - t[:-degree, None]) * splines
            weighted_splines = np.divide(ramp, width, out=np.zeros_like(ramp), where=width > 0)
            splines = weighted_splines[:-1] + (splines - weighted_splines)[1:]
        table[:, :, index] = splines.T
    table = table[:, 1:]
    if is_natural:
        boundary_curvatures = table[2][:, [0, -1]]
        boundary_curvatures = np.where(
            np.abs(boundary_curvatures) < 1e-11 * np.abs(boundary_curvatures).max(axis=0), 0.0, boundary_curvatures
        )  # a zero's sign would flip columns
        table = np.einsum("cd,kcp->kdp", np.linalg.qr(boundary_curvatures, "complete")[0][:, 2:], table)
        table[2:, :, [0, -1]] = 0
    return np.array([origin for _, origin in segments]), np.ascontiguousarray(table)
