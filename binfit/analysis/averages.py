"""Weighted averages over rows, by group, of predictions and slopes on counterfactual data.

An estimate's last axis holds its value followed by its gradient in β or, for a posterior, one value for each draw.
Sums and differences of estimates are therefore those of arrays.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from binfit.arrays import FloatArray, IntArray
from binfit.design.build import build_offset, build_terms
from binfit.design.frame import Frame, Numbers, Scalar, make_grid_frame
from binfit.design.observations import DesignBlock, Observations
from binfit.execution.store import PartitionStore
from binfit.inference.wald import is_estimable
from binfit.linalg.matrix import BlockMatrix, get_ones
from binfit.links import IDENTITY, Link
from binfit.model.fitted_model import FittedModel

type _Curve = Callable[[Link, FloatArray], tuple[FloatArray, FloatArray]]  # a function of η, and its derivative
type _Edit = Callable[[Frame], Frame] | None
_SATURATED_ETA = 1e5  # only the rows of groups with a constant outcome exceed this |η|


def _compute_response(link: Link, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
    return link.mean_and_density(eta)


def _compute_density(link: Link, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
    density = link.mean_and_density(eta)[1]
    return density, density * link.log_density_derivative(eta)


def _compute_relative_density(link: Link, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
    if link is IDENTITY:
        return 1 / eta, -1 / eta**2
    _, score, curvature = link.likelihood_terms(eta, 1.0)
    return score * (eta > -_SATURATED_ETA), -curvature * (eta > -_SATURATED_ETA)


class Groups(NamedTuple):
    size: int = 1
    encode: Callable[[Frame], IntArray] | None = None


class _GroupedBlock(NamedTuple):
    block: DesignBlock
    codes: IntArray | None
    size: int

    def sum_values(self, values: FloatArray) -> FloatArray:
        return np.array([values.sum()]) if self.codes is None else np.bincount(self.codes, values, self.size)

    def sum_products(self, x: BlockMatrix, values: FloatArray) -> FloatArray:
        if self.codes is None:
            return x.multiply_transpose(values)[None]
        return x.sum_by_group(values, self.codes, self.size)

    def sum_draws(self, values: FloatArray, rows: slice) -> FloatArray:
        weights = self.block.weights[rows]
        if self.codes is None:
            return np.asarray(values @ weights)[None]
        return np.asarray((self.codes[rows] == np.arange(self.size)[:, None]) * weights @ values.T)


class _Kernel(Struct, frozen=True):
    """The computation for one partition. It holds no store, so it can be sent to a worker."""

    model: FittedModel
    groups: Groups
    constants: Mapping[str, Scalar]
    bias: FloatArray | None  # of the absorbed effects, and their variances

    def build_block(self, observations: Observations, edit: _Edit = None) -> _GroupedBlock:
        model, original = self.model, observations.frame
        frame = original.with_constants(self.constants) if self.constants else original
        codes = None if self.groups.encode is None else self.groups.encode(original).astype(np.intp)
        block = model.build_block(observations._replace(frame=(frame := edit(frame) if edit else frame)))
        if frame.overrides.keys() & model.spec.formula.absorbed_names:  # the new group may have no estimated effect
            is_lost = model.build_design(frame)[2] != model.build_design(original)[2]
            if is_lost.any():
                block = block._replace(offset=np.where(is_lost, np.nan, 0.0 if block.offset is None else block.offset))
        return _GroupedBlock(block, codes, self.groups.size)

    def build_derivative(self, block: DesignBlock, curve: _Curve, name: str) -> DesignBlock:
        """The block whose linear predictor is ∂η/∂x, or for an elasticity ∂η/∂ log x."""
        spec, frame = self.model.spec, block.observations.frame
        values = frame.get_value(name)[0]
        seed = values if curve is _compute_relative_density else get_ones(frame.row_count)
        frame = frame.with_values({name: Numbers(values, frame.schema[name].kind, seed)})
        codings = [coding for coding in spec.codings if any(name in node.get_names() for node in coding.term)]
        x = self.model.pad_matrix(build_terms(spec, frame, codings, True))
        return DesignBlock(x, block.y, None, build_offset(spec, frame, spec.formula.offsets, True))

    def sum_weights(self, observations: Observations) -> FloatArray:
        if self.groups.encode is None:
            return np.array([observations.weights.sum()])
        return np.bincount(self.groups.encode(observations.frame), observations.weights, self.groups.size)


class _GradientKernel(_Kernel, frozen=True):
    @property
    def width(self) -> int:
        return len(self.model.coefficients) + 1

    def _make_correction(self, curve: _Curve, x: BlockMatrix) -> Callable[..., FloatArray]:
        """A function of η, g and g′ that subtracts the bias of g(η̂), which is g′ × bias + ½ g″ × variance.

        The correction is of a lower order than the standard error, so gradients do not include it.
        """
        if self.bias is None:
            return lambda eta, value, slope: value
        link, (bias, variance) = self.model.link, x.multiply_vector(self.bias)
        return lambda eta, value, slope: (
            value - (slope * bias + (curve(link, eta + 1e-4)[1] - curve(link, eta - 1e-4)[1]) / 4e-4 * variance)
        )

    def sum_shifted(self, curve: _Curve, edit: _Edit, shifts: FloatArray, observations: Observations) -> FloatArray:
        """Σ w g(η + s) for each shift s, followed by its gradient and its derivative in s."""
        grouped = self.build_block(observations, edit)
        block, sums = grouped.block, np.empty((len(shifts), grouped.size, self.width + 1))
        eta, correct = block.compute_eta(self.model.coefficients), self._make_correction(curve, block.x)
        x = block.x._replace(coded=tuple(part._replace(codes=part.codes.astype(np.intp)) for part in block.x.coded))
        for total, shift in zip(sums, shifts):
            value, slope = curve(self.model.link, shifted := eta + shift)
            value, slope = block.apply_weights(correct(shifted, value, slope)), block.apply_weights(slope)
            total[:, 0], total[:, -1] = grouped.sum_values(value), grouped.sum_values(slope)
            total[:, 1:-1] = grouped.sum_products(x, slope)
        return sums

    def sum_slopes(self, curve: _Curve, name: str, observations: Observations) -> FloatArray:
        """Σ w g(η) ∂η/∂x."""
        grouped, beta = self.build_block(observations), self.model.coefficients
        block, derivative = grouped.block, self.build_derivative(grouped.block, curve, name)
        value, slope = curve(self.model.link, eta := block.compute_eta(beta))
        corrected = block.apply_weights(self._make_correction(curve, block.x)(eta, value, slope))
        value, slope, eta_slope = block.apply_weights(value), block.apply_weights(slope), derivative.compute_eta(beta)
        gradient = grouped.sum_products(block.x, slope * eta_slope) + grouped.sum_products(derivative.x, value)
        return np.column_stack([grouped.sum_values(corrected * eta_slope), gradient])

    def shift_averages(self, average: Callable[..., FloatArray], deltas: FloatArray, offsets: FloatArray) -> FloatArray:
        """`average` after adding each row of `deltas` to X, and of `offsets` to the offset."""
        nodes, weights = _plan_interpolation(self.model.link, offsets[:, 0] + deltas @ self.model.coefficients)
        estimates = average(nodes) if weights is None else np.tensordot(weights, average(nodes), 1)
        estimates[..., 1:-1] += estimates[..., -1:] * deltas[:, None]
        return estimates[..., :-1]

    def multiply_coefficient(self, density: FloatArray, uncorrected: FloatArray, column: int) -> FloatArray:
        estimates: FloatArray = density * self.model.coefficients[column]
        estimates[:, 1 + column] += uncorrected[:, 0]
        return estimates

    def mask_aliased(self, estimates: FloatArray, is_changed: list[bool], is_partly_kept: list[bool]) -> FloatArray:
        """The lists describe each dropped column's term. A fully dropped term matters only if it is changed."""
        is_relevant = [changed or kept for changed, kept in zip(is_changed, is_partly_kept)]
        aliases, magnitudes = self.model.aliases[is_relevant], self.model.alias_magnitudes[is_relevant]
        gradients = estimates.reshape(-1, self.width)[:, 1:].T
        estimable = is_estimable(aliases @ gradients, magnitudes @ np.abs(gradients))
        return np.where(estimable.reshape(*estimates.shape[:-1], 1), estimates, np.nan)


class _DrawKernel(_Kernel, frozen=True):
    draws: FloatArray

    @property
    def width(self) -> int:
        return len(self.draws)

    def sum_shifted(self, curve: _Curve, edit: _Edit, shifts: FloatArray, observations: Observations) -> FloatArray:
        grouped, link = self.build_block(observations, edit), self.model.link
        evaluate = link.mean if curve is _compute_response else lambda eta: link.mean_and_density(eta)[1]
        sums = np.zeros((len(shifts), grouped.size, self.width))
        for rows, _ in grouped.block.x.iter_row_chunks(self.width):
            eta = grouped.block.take_rows(rows).compute_eta(self.draws)
            for total, shift in zip(sums, shifts):
                total += grouped.sum_draws(evaluate(eta + shift[:, None]), rows)
        return sums

    def sum_slopes(self, curve: _Curve, name: str, observations: Observations) -> FloatArray:
        grouped = self.build_block(observations)
        derivative, sums = self.build_derivative(grouped.block, curve, name), np.zeros((grouped.size, self.width))
        for rows, _ in grouped.block.x.iter_row_chunks(self.width):
            values = curve(self.model.link, grouped.block.take_rows(rows).compute_eta(self.draws))[0]
            sums += grouped.sum_draws(values * derivative.take_rows(rows).compute_eta(self.draws), rows)
        return sums

    def shift_averages(self, average: Callable[..., FloatArray], deltas: FloatArray, offsets: FloatArray) -> FloatArray:
        return average(offsets + deltas @ self.draws.T)

    def multiply_coefficient(self, density: FloatArray, uncorrected: FloatArray, column: int) -> FloatArray:
        return density * self.draws[:, column]

    def mask_aliased(self, estimates: FloatArray, is_changed: list[bool], is_partly_kept: list[bool]) -> FloatArray:
        return estimates * np.nan if any(is_changed) else estimates  # there is no gradient to test


class Averages:
    """Each method returns one estimate for each group. `constants` have one value in every row.

    The absorbed effects include the main effect of each of `absorbed_variables`, so changing one is not identified.
    """

    def __init__(
        self,
        model: FittedModel,
        observations: PartitionStore[Observations],
        groups: Groups,
        bias: FloatArray | None,
        absorbed_variables: Collection[str],
        constants: Mapping[str, Scalar],
    ) -> None:
        self.model, self.observations, self.absorbed_variables = model, observations, absorbed_variables
        fields = model, groups, constants, bias
        self.kernel = _GradientKernel(*fields) if model.draws is None else _DrawKernel(*fields, model.draws)

    @cached_property
    def weights(self) -> FloatArray:
        return self.observations.sum(self.kernel.sum_weights)[:, None]

    def _average_shifted(self, curve: _Curve, edit: _Edit, shifts: FloatArray) -> FloatArray:
        executor = self.observations.executor
        executor.report_progress("Averaging", None)
        byte_count = 8 * (executor.threads + 3) * len(shifts) * self.kernel.groups.size * self.kernel.width
        executor.require_memory(byte_count, "The effects' gradients", "use fewer levels or groups")
        return self.observations.sum(partial(self.kernel.sum_shifted, curve, edit, shifts)) / self.weights

    def _average_curve(self, curve: _Curve, edit: _Edit = None) -> FloatArray:
        return self._average_shifted(curve, edit, np.zeros((1, 1)))[0, :, : self.kernel.width]

    @cached_property
    def as_observed(self) -> FloatArray:
        return self._mask_unidentified(self._average_curve(_compute_response), ())

    @cached_property
    def _mean_densities(self) -> tuple[FloatArray, FloatArray]:
        """With and without the bias correction."""
        density, kernel = self._average_curve(_compute_density), replace(self.kernel, bias=None)
        if self.kernel.bias is None:
            return density, density
        sums = self.observations.sum(partial(kernel.sum_shifted, _compute_density, None, np.zeros((1, 1))))
        return density, sums[0] / self.weights

    def predict_after_step(self, name: str, step: float) -> FloatArray:
        estimates = self._average_curve(_compute_response, partial(_add_step, name, step))
        is_absorbed = name in self.model.spec.formula.absorbed_names
        return estimates * np.nan if is_absorbed else self._mask_unidentified(estimates, [name])

    def predict_at(self, points: Sequence[Mapping[str, Scalar]]) -> FloatArray:
        """One estimate for each of `points`, which all set the same variables."""
        names, spec = set(points[0]), self.model.spec
        codings = [coding for coding in spec.codings if any(names & {*node.get_names()} for node in coding.term)]
        offsets = [node for node in spec.formula.offsets if names.intersection(node.get_names())]
        nodes = [*offsets, *(node for coding in codings for node in coding.term)]
        edits = [partial(Frame.with_constants, constants=point) for point in points]
        if names & spec.formula.absorbed_names or not all(names.issuperset(node.get_names()) for node in nodes):
            estimates = np.array([self._average_curve(_compute_response, edit) for edit in edits])
            return self._mask_unidentified(estimates, names)
        # These variables interact with no other, so a point only shifts η.
        frames = [make_grid_frame(spec.kinds, {name: [value] for name, value in point.items()}) for point in points]
        x = np.array([self.model.pad_matrix(build_terms(spec, frame, codings)).to_dense()[:, 0] for frame in frames])
        shifts = np.array([build_offset(spec, frame, offsets) if offsets else [0.0] for frame in frames])
        average = partial(self._average_shifted, _compute_response, edits[0])
        return self._mask_unidentified(self.kernel.shift_averages(average, x - x[0], shifts - shifts[0]), names)

    def compute_slope(self, name: str, is_elasticity: bool) -> FloatArray:
        spec = self.model.spec
        codings = [coding for coding in spec.codings if any(name in node.get_names() for node in coding.term)]
        is_linear_term = len(codings) == 1 and [node.kind for node in codings[0].term] == ["name"]
        if is_elasticity or not is_linear_term or any(name in node.get_names() for node in spec.formula.offsets):
            self.observations.executor.report_progress("Averaging", None)
            curve = _compute_relative_density if is_elasticity else _compute_density
            estimates = self.observations.sum(partial(self.kernel.sum_slopes, curve, name)) / self.weights
        else:
            estimates = self.kernel.multiply_coefficient(*self._mean_densities, codings[0].column_range.start)
        return self._mask_unidentified(estimates, [name], is_slope=not is_elasticity)

    def _mask_unidentified(self, estimates: FloatArray, changed: Collection[str], is_slope: bool = False) -> FloatArray:
        """NaN where an estimate depends on a dropped column or an absorbed main effect."""
        model, spec, names = self.model, self.model.spec, {*changed, *self.kernel.constants}
        # A linear model's slope does not depend on the main effects of the constants.
        if set(changed if is_slope and model.is_linear else names).intersection(self.absorbed_variables):
            return estimates * np.nan
        if is_slope and spec.formula.absorbed_names.intersection(changed):
            return estimates * np.nan
        codings = [next(coding for coding in spec.codings if column in coding.column_range) for column in model.dropped]
        is_changed = [any(names.intersection(node.get_names()) for node in coding.term) for coding in codings]
        is_partly_kept = [bool(np.isin(coding.column_range, model.kept).any()) for coding in codings]
        return self.kernel.mask_aliased(estimates, is_changed, is_partly_kept)


def _add_step(name: str, step: float, frame: Frame) -> Frame:
    return frame.with_values({name: Numbers(frame.get_value(name)[0] + step, frame.schema[name].kind)})


def _plan_interpolation(link: Link, shifts: FloatArray) -> tuple[FloatArray, FloatArray | None]:
    """The nodes at which to average, and the weights that interpolate those averages at `shifts`.

    An average is analytic in the shift, within π of the real line for a logit. Chebyshev nodes therefore give it to
    about 12 digits from a few dozen passes, for any number of levels.
    """
    center, radius = (shifts.max() + shifts.min()) / 2, float(np.ptp(shifts)) / 2
    if not radius:
        return shifts[:1], np.ones((len(shifts), 1))
    strip_width = math.pi if link.name == "logit" else 1.4
    count = 2 if link is IDENTITY else 2 + math.ceil(27 / math.asinh(strip_width / radius))
    if count >= len(shifts):
        return shifts, None
    angles, orders = (np.arange(count) + 0.5) * math.pi / count, np.arange(count)[:, None]
    polynomials = np.cos(orders * np.arccos(np.clip((shifts - center) / radius, -1, 1)))
    return center + radius * np.cos(angles), np.linalg.solve(np.cos(orders * angles), polynomials).T
