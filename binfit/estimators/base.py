"""What an estimator is given, and what it returns: an estimate, with no covariance and no report statistics."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from binfit.arrays import FloatArray, IntArray
from binfit.design.absorbed import AbsorbedFactor
from binfit.design.build import build_block
from binfit.design.conditioning import Basis, choose_basis
from binfit.design.groups import Grouping, learn_grouping
from binfit.design.merge import merge_rows
from binfit.design.observations import DesignBlock
from binfit.design.sample import ColumnRoles, Sample
from binfit.design.spec import DesignSpec
from binfit.errors import InputError, format_list
from binfit.execution.store import PartitionStore
from binfit.formula.parser import Node
from binfit.inference.covariance import CovarianceEstimate, CovarianceEstimator
from binfit.inference.distributions import JointTest
from binfit.inference.scores import Linearization
from binfit.inference.uncertainty import VarianceParts
from binfit.inference.wald import Covariance
from binfit.links import LINKS, Link
from binfit.messages import Message
from binfit.optimize.newton import Objective, Optimum
lazy from binfit.estimators.bayesian.priors import Prior
lazy from binfit.estimators.bayesian.sampler import SamplerRun

# A Struct evaluates its annotations, which would load these modules; an alias defers that.
type _Prior = Prior
type _SamplerRun = SamplerRun


class ModelOptions(Struct, frozen=True, kw_only=True):
    """How to fit one model."""

    model: str = "logit"
    method: str | None = None  # selects among the estimators of a model: firth, conditional, mcmc, ...
    se: str | None = None
    information: str | None = None
    drop_separated: bool = False
    roles: ColumnRoles = ColumnRoles()
    missing: tuple[str, ...] = ()  # the rules for missing values, which a saved model applies again
    priors: Sequence[str] = ()
    draw_count: int = 4_000
    seed: int = 1
    features: frozenset[str] = frozenset()  # of the request, for the capability check

    @property
    def link(self) -> Link:
        return LINKS[self.model]

    @property
    def covariance_kind(self) -> str:
        if self.roles.groups:
            return "cluster"
        return self.se or ("robust" if self.roles.sampling else "hc1" if self.model == "lpm" else "classical")


class ModelData:
    """A design spec applied to a sample. Models that differ only in their link share one."""

    def __init__(self, spec: DesignSpec, sample: Sample) -> None:
        self.spec, self.sample = spec, sample
        self._groupings: dict[str, Grouping] = {}

    def get_grouping(self, node: Node) -> Grouping:
        """Cached, since one column is often both absorbed and a cluster variable."""
        if node.text not in self._groupings:
            self._groupings[node.text] = learn_grouping(node, self.sample, self.spec.states)
        return self._groupings[node.text]

    def expand_counts(self) -> ModelData:
        """With each row of counts as a row of successes and a row of failures."""
        return ModelData(self.spec, self.sample.expand_counts()) if self.sample.outcome.kind == "counts" else self

    @cached_property
    def raw_blocks(self) -> PartitionStore[DesignBlock]:
        count, observations = len(self.spec.columns), self.sample.observations
        remedy = "absorb a factor, as in 'y ~ x | id'"
        observations.executor.require_memory(48 * count**2, f"The covariance of {count:,} coefficients", remedy)
        return observations.map_cached(partial(build_block, self.spec))

    @cached_property
    def _merged_raw_blocks(self) -> PartitionStore[DesignBlock]:
        is_binary = self.sample.outcome.kind != "continuous"
        return merge_rows(self.spec, self.raw_blocks, self.sample.row_count) if is_binary else self.raw_blocks

    @cached_property
    def basis(self) -> Basis:
        basis = choose_basis(self._merged_raw_blocks, self.spec.formula.intercept, self.spec.pivot_order)
        if not len(basis.kept):
            raise InputError("Every predictor is zero in the rows used, so there is nothing to estimate.", "constant")
        return basis

    @cached_property
    def blocks(self) -> PartitionStore[DesignBlock]:
        """In working coordinates."""
        return self.basis.transform_blocks(self.raw_blocks)

    @cached_property
    def merged_blocks(self) -> PartitionStore[DesignBlock]:
        """As `blocks`, but equal rows may be merged, so they serve only the solver."""
        merged = self._merged_raw_blocks
        return self.blocks if merged is self.raw_blocks else self.basis.transform_blocks(merged)


class GroupedTerms(NamedTuple):
    """What turns the log-likelihood of the expanded rows into that of R's grouped fit."""

    saturated_value: float
    log_binomial_coefficients: float
    pearson: float
    row_count: float


class LikelihoodSummary(Struct, frozen=True, kw_only=True):
    value: float
    null_value: float  # NaN if there is no comparable null model
    parameter_count: int
    grouped: GroupedTerms | None = None
    pearson: tuple[float, int] | None = None  # χ² and its df, if they are not those of `grouped`
    penalized_value: float | None = None
    compute_likelihood_ratio: Callable[[], float] | None = None  # against the null model


class LeastSquaresSummary(Struct, frozen=True, kw_only=True):
    residual_squares: float
    total_squares: float
    is_centered: bool
    residual_df: int
    fitted: PartitionStore[tuple[FloatArray, FloatArray, FloatArray | None]]  # fitted values, outcomes and counts
    within_squares: float | None = None


class Maximization(NamedTuple):
    """The optimum in working coordinates, from which restricted fits start."""

    basis: Basis
    objective: Objective
    optimum: Optimum


class GroupCount(Struct, frozen=True):
    groups: int
    rows: int


class AbsorbedEstimate(Struct, frozen=True, kw_only=True):
    factors: tuple[AbsorbedFactor, ...]
    n: int  # the informative observations
    dropped_groups: Mapping[str, GroupCount]  # by reason
    row_indices: IntArray  # of the informative rows, in the sample
    is_absorbed: Callable[[FloatArray], bool]  # whether the factors span these values of the informative rows
    # For gradients in β and the effects. None if the effects are not estimated.
    compute_influence: Callable[[CovarianceEstimator, CovarianceEstimate, FloatArray], VarianceParts] | None = None
    compute_bias: Callable[[], FloatArray] | None = None  # of the effects; and their variances


class InstrumentDiagnostics(Struct, frozen=True, kw_only=True):
    tests: list[JointTest]
    first_stage_f: float
    rho: float | None = None
    rho_std_error: float | None = None


class PosteriorSample(Struct, frozen=True, kw_only=True):
    draws: FloatArray
    covariance: Covariance
    priors: list[_Prior]  # of every column; the intercept's holds at the columns' means
    sampler_run: _SamplerRun | None  # None for the Laplace approximation
    moment_counts: IntArray  # how many of each coefficient's first two moments exist


class Estimate(Struct, frozen=True, kw_only=True):
    data: ModelData  # without separated rows, and with counts expanded where the estimator needs that
    coefficients: FloatArray  # zero for a dropped column; any absorbed effects follow
    kept: IntArray
    aliases: FloatArray  # the directions of the coefficients that the data do not determine
    parameters: FloatArray  # the slopes in working coordinates
    coordinates: Basis | FloatArray  # from `parameters` to coefficients: a basis, or a matrix of loadings
    linearization: Linearization | None = None
    summary: LikelihoodSummary | LeastSquaresSummary | None = None
    posterior: PosteriorSample | None = None
    maximization: Maximization | None = None
    absorbed: AbsorbedEstimate | None = None
    test_instruments: Callable[[CovarianceEstimator, CovarianceEstimate], InstrumentDiagnostics] | None = None
    method: str | None = None  # if the estimator chose one from the data
    separated_count: int | None = None
    messages: Sequence[Message] = ()


def make_pooled_estimate(data: ModelData, parameters: FloatArray) -> Estimate:
    basis = data.basis
    return Estimate(
        data=data,
        coefficients=basis.to_user(parameters),
        kept=basis.kept,
        aliases=basis.aliases,
        parameters=parameters,
        coordinates=basis,
        messages=describe_dropped_columns(data.spec, basis.kept),
    )


def describe_dropped_columns(
    spec: DesignSpec, kept: IntArray, reason: str = "a linear combination of other columns"
) -> list[Message]:
    names = [spec.columns[column] for column in np.delete(np.arange(len(spec.columns)), kept)]
    return [Message("dropped_columns", f"No estimate for {format_list(names)}: {reason}.")] if names else []
