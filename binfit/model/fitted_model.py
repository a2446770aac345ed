"""A fitted model: everything that a prediction needs, and none of the rows."""

from collections.abc import Callable, Iterator
from typing import Annotated, Literal

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType

from binfit.arrays import BoolArray, FloatArray, IntArray
from binfit.design.absorbed import AbsorbedFactor
from binfit.design.build import build_design
from binfit.design.evaluate import evaluate_categories
from binfit.design.frame import Frame
from binfit.design.levels import UNSEEN
from binfit.design.observations import DesignBlock, Observations
from binfit.design.outcome import Outcome
from binfit.design.spec import DesignSpec
from binfit.errors import InputError
from binfit.estimators.capabilities import Capability
from binfit.estimators.registry import Estimator
from binfit.formula.parser import Node
from binfit.inference.uncertainty import PosteriorUncertainty, Uncertainty, VarianceParts, WaldUncertainty
from binfit.inference.wald import Covariance, is_estimable
from binfit.linalg.matrix import BlockMatrix, CodedFactor, DensePanel
from binfit.links import LINKS, Link
from binfit.messages import Message, make_warning
from binfit.model.statistics import Statistics

_SATURATED_ETA = 1e6  # no change of a predictor moves its probability from 0 or 1


class Settings(Struct, frozen=True, kw_only=True):
    """The options with which a model was fitted."""

    se: str
    cluster: Annotated[tuple[str, ...], Meta(max_length=2)] = ()
    information: Literal["expected", "observed"] | None = None
    drop_separated: bool = False
    where: str | None = None
    na: tuple[str, ...] = ()
    trials: str | None = None
    frequency_weights: str | None = None
    sampling_weights: str | None = None
    mean_sampling_weight: float | None = None
    heavy_tailed: bool | UnsetType = UNSET  # a posterior has a coefficient with no variance


class FittedModel(Struct, frozen=True, kw_only=True):
    name: str  # logit, probit, cloglog, lpm or ols
    estimator: Estimator
    spec: DesignSpec
    outcome: Outcome
    coefficients: FloatArray  # zero for a dropped column; any absorbed effects follow
    kept: IntArray
    aliases: FloatArray  # the directions of the coefficients that the data do not determine
    covariance: Covariance
    statistics: Statistics
    settings: Settings
    df: float | None = None  # of t; None for z
    bread: Covariance | None = None  # (X′WX)⁻¹, for leverage
    absorbed: tuple[AbsorbedFactor, ...] = ()  # empty if their effects were not estimated or not saved
    draws: FloatArray | None = None
    warnings: tuple[Message, ...] = ()  # of the fit; they apply to everything derived from it

    def __repr__(self) -> str:
        return f"<FittedModel {self.name}: {self.spec.formula.text}>"

    @property
    def link(self) -> Link:
        return LINKS[self.name]

    @property
    def is_linear(self) -> bool:
        """Whether the prediction is η itself, and so is not confined to (0, 1)."""
        return self.link.name == "identity"

    @property
    def subject(self) -> str:
        return format_subject(self.spec.formula.outcome, self.outcome)

    @property
    def dropped(self) -> IntArray:
        return np.delete(np.arange(len(self.spec.columns)), self.kept)

    @property
    def alias_magnitudes(self) -> FloatArray:
        """The scale of each alias entry's rounding error. Absorbed effects are solved together, so they share one."""
        magnitudes, count = np.abs(self.aliases), len(self.spec.columns)
        magnitudes[:, count:] = magnitudes[:, count:].max(axis=1, initial=0, keepdims=True)
        return np.asarray(magnitudes)

    def has_capability(self, capability: Capability) -> bool:
        return self.estimator.has_capability(capability)

    def get_uncertainty(self, compute_influence: Callable[[FloatArray], VarianceParts] | None = None) -> Uncertainty:
        if self.draws is not None:
            return PosteriorUncertainty(self.coefficients, self.draws)
        error_variance = (self.statistics.sigma or 1.0) ** 2
        return WaldUncertainty(
            self.coefficients, self.covariance, self.df, self.settings.se, error_variance, compute_influence
        )

    def require_group_effects(self) -> None:
        if self.spec.formula.absorbed and not self.absorbed:
            raise InputError(
                "Predictions need the absorbed groups' effects, and this model was saved without them. "
                "Fit it again with <option:save_groups>.",
                "groups_not_saved",
            )

    def make_single_cluster_warning(self, subject: str) -> Message:
        clusters = self.settings.cluster
        unit = "one row, with a leverage of 1," if self.has_capability(Capability.PREDICTIONS) else "one group"
        unit = f"one cluster of {' or '.join(clusters)}" if clusters else unit
        return make_warning(
            "single_cluster",
            f"No standard error for {subject}: {unit} determines the estimate, or its residuals are all zero, so its "
            f"robust variance cannot be estimated. "
            f"<option:se=classical>{' in place of <option:cluster>' * bool(clusters)} "
            "assumes independent rows.",
        )

    def find_unseen_levels(self, frame: Frame) -> Iterator[tuple[Node, BoolArray]]:
        """Each factor that has a level outside the fitted rows, with the rows that have one."""
        spec = self.spec
        factors = [(node, spec.levels[node.text]) for node in spec.formula.components if node.text in spec.levels]
        factors += [(grouping.node, grouping.levels) for factor in self.absorbed for grouping in factor.groupings]
        for node, levels in factors:
            if (is_unseen := levels.encode_categories(evaluate_categories(node, frame, spec.states)) == UNSEEN).any():
                yield node, is_unseen

    def pad_matrix(self, x: BlockMatrix) -> BlockMatrix:
        """`x` with empty columns for the absorbed effects."""
        if (count := len(self.coefficients)) == x.column_count:
            return x
        coded = (
            factor._replace(columns=np.where(factor.columns < x.column_count, factor.columns, count))
            for factor in x.coded
        )
        return x._replace(column_count=count, coded=tuple(coded))

    def build_design(self, frame: Frame) -> tuple[BlockMatrix, FloatArray | None, BoolArray]:
        """X, the offset, and the rows whose absorbed groups have no effect, or effects that are not comparable."""
        (x, offset), has_no_effect = build_design(self.spec, frame), np.zeros(frame.row_count, bool)
        start, coded = x.column_count, []
        for factor in self.absorbed:
            codes, columns = factor.encode_groups(frame), np.arange(start, start := start + len(factor.keys))
            coded.append(CodedFactor(np.append(columns, len(self.coefficients)), codes, None, start))
            has_no_effect |= codes == len(columns)
        components = [
            factor.components.take(part.codes, mode="clip")
            for factor, part in zip(self.absorbed, coded)
            if factor.components is not None
        ]
        for other in components[1:]:
            has_no_effect |= other != components[0]
        x = self.pad_matrix(x)
        return x._replace(coded=(*x.coded, *coded)), offset, has_no_effect

    def build_block(self, observations: Observations) -> DesignBlock:
        """For fitted rows. A row of a dropped group is fitted perfectly, as it would be by a dummy."""
        x, offset, has_no_effect = self.build_design(observations.frame)
        y = observations.y
        block = DesignBlock(x, y, observations.weight, offset, observations.trials is not None, observations)
        if not has_no_effect.any():
            return block
        shift = y - block.compute_eta(self.coefficients) if self.is_linear else _SATURATED_ETA * (2 * y - 1)
        return block._replace(offset=shift * has_no_effect + (0 if offset is None else offset))

    def find_estimable_rows(self, x: BlockMatrix) -> BoolArray:
        """The rows whose prediction does not depend on a dropped column."""
        estimable = np.ones(x.row_count, bool)
        if len(self.aliases):
            dense = tuple(DensePanel(panel.columns, np.abs(panel.values)) for panel in x.dense)
            coded = tuple(
                part if part.values is None else part._replace(values=np.abs(part.values)) for part in x.coded
            )
            absolute = x._replace(dense=dense, coded=coded)
            for alias, magnitude in zip(self.aliases, self.alias_magnitudes):
                estimable &= is_estimable(x.multiply_vector(alias)[None], absolute.multiply_vector(magnitude)[None])
        return estimable

    def find_predictable_rows(self, frame: Frame) -> BoolArray:
        predictable = np.ones(frame.row_count, bool)
        for _, is_unseen in self.find_unseen_levels(frame):
            predictable &= ~is_unseen
        if len(self.aliases) or self.absorbed:
            x, _, has_no_effect = self.build_design(frame.take_rows(predictable))
            predictable[predictable] = self.find_estimable_rows(x) & ~has_no_effect
        return predictable


def format_subject(node: Node, outcome: Outcome) -> str:
    """What is modelled, such as Pr(voted = yes)."""
    if outcome.kind == "continuous":
        return node.text
    text = node.children[0].text if node.kind == "group" or node.is_call("I") else node.text
    is_condition = node.kind != "name" and outcome.event == "true"
    return f"Pr({text})" if outcome.event is None or is_condition else f"Pr({text} = {outcome.event})"
