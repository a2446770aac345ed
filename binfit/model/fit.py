"""What the estimators are given, and what they give back."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from binfit.arrays import Floats, Integers
from binfit.data.store import Store
from binfit.design.build import build_block
from binfit.design.cases import Block
from binfit.design.conditioning import Basis, choose_basis
from binfit.design.groups import Grouping, learn_grouping
from binfit.design.merge import merge_rows
from binfit.design.sample import Roles, Sample
from binfit.design.spec import Spec
from binfit.errors import InputError, listing
from binfit.estimate.newton import Objective, Optimum
from binfit.formula.syntax import Node
from binfit.inference.sandwich import Errors
from binfit.inference.wald import Covariance, SingleClusterSpace
from binfit.links import IDENTITY, LINKS
from binfit.messages import Message, make_warning
from binfit.model.model import Model

FEW_CLUSTERS = 30


class Method(NamedTuple):
    model: str = "logit"
    se: str | None = None
    clusters: tuple[Node, ...] = ()
    information: str | None = None
    firth: bool = False
    drop_separated: bool = False
    fe_method: str | None = None
    roles: Roles = Roles()
    missing: tuple[str, ...] = ()  # the rules of --na

    @property
    def is_linear(self) -> bool:
        return LINKS[self.model] is IDENTITY

    @property
    def errors(self) -> str:
        if self.clusters:
            return "cluster"
        return self.se or ("robust" if self.roles.sampling else "hc1" if self.model == "lpm" else "classical")

    def settings(self, sample: Sample) -> dict[str, Any]:
        where, trials, frequency, sampling = (node and node.text for node in self.roles[:4])
        return {
            "se": self.errors,
            "cluster": [node.text for node in self.clusters],
            "information": None if self.is_linear else self.information or "expected",
            "drop_separated": self.drop_separated,
            "where": where,
            "na": list(self.missing),
            "trials": trials,
            "frequency_weights": frequency,
            "sampling_weights": sampling,
            "mean_sampling_weight": sample.survey_unit if sampling else None,
        }


class Design:
    """A spec applied to a sample. Models that differ only in their link share one."""

    def __init__(self, spec: Spec, sample: Sample) -> None:
        self.spec, self.sample = spec, sample

    @cached_property
    def raw(self) -> Store[Block]:
        size, machine = len(self.spec.columns), self.sample.cases.machine
        machine.require(48 * size**2, f"The covariance of {size:,} coefficients", "absorb a factor, as in 'y ~ x | id'")
        return self.sample.cases.derive(partial(build_block, self.spec))

    @cached_property
    def _merged(self) -> Store[Block]:
        is_binary = self.sample.outcome.kind != "continuous"
        return merge_rows(self.spec, self.raw, self.sample.rows) if is_binary else self.raw

    @cached_property
    def basis(self) -> Basis:
        basis = choose_basis(self._merged, self.spec.formula.intercept, self.spec.pivot_order)
        if not len(basis.kept):
            raise InputError("Every predictor is zero in the rows used, so there is nothing to estimate.", "constant")
        return basis

    @cached_property
    def blocks(self) -> Store[Block]:
        """In working coordinates."""
        return self.basis.apply(self.raw)

    @cached_property
    def compressed(self) -> Store[Block]:
        """For the solver alone: equal rows may be merged."""
        return self.blocks if self._merged is self.raw else self.basis.apply(self._merged)

    def term_rows(self) -> list[Floats]:
        return [self.basis.rows(np.intersect1d(coding.own, self.basis.kept)) for coding in self.spec.codings]


class Working(NamedTuple):
    """The optimum in working coordinates, from which restricted fits start."""

    basis: Basis
    objective: Objective
    optimum: Optimum


class AbsorbedFit(NamedTuple):
    """What analyses need from a fit with absorbed effects."""

    row_indices: Integers  # of the informative rows, in the sample
    is_absorbed: Callable[[Floats], bool]  # whether the factors span these values of the informative rows
    # For gradients in β and the effects: their variances, and the part and fraction that single clusters determine.
    compute_variances: Callable[[Floats], tuple[Floats, Floats, Floats]] | None = None
    compute_bias: Callable[[], Floats] | None = None  # of the effects; and their variances


class Fit(NamedTuple):
    model: Model
    sample: Sample
    notes: Sequence[Message] = ()
    design: Design | None = None  # where nothing is absorbed or instrumented
    working: Working | None = None  # where a likelihood was maximised
    tables: Mapping[str, Any] = {}
    absorbed: AbsorbedFit | None = None

    def select_fitted_rows(self) -> Sample:
        """The sample without the groups and rows that the estimator dropped."""
        return self.sample.select_rows(self.absorbed.row_indices) if self.absorbed else self.sample


def cluster_groupings(method: Method, sample: Sample, known: Sequence[Grouping] = ()) -> tuple[list[Grouping], Errors]:
    by_text = {grouping.node.text: grouping for grouping in known}
    groupings = [by_text.get(node.text) or learn_grouping(node, sample) for node in method.clusters]
    names = tuple(node.text for node in method.clusters)
    return groupings, Errors(method.errors, names, tuple(len(grouping.levels) for grouping in groupings))


def user_covariance(basis: Basis, inner: Floats, single_cluster: SingleClusterSpace | None = None) -> Covariance:
    if basis.transform is not None:
        return Covariance(inner, basis.to_user(np.eye(len(inner))), single_cluster)
    if len(inner) == basis.size:
        return Covariance(inner, None, single_cluster)

    def pad_matrix(matrix: Floats) -> Floats:
        return basis.to_user(basis.to_user(matrix).T)

    if single_cluster:
        single_cluster = SingleClusterSpace(basis.to_user(single_cluster.directions), pad_matrix(single_cluster.bread))
    return Covariance(pad_matrix(inner), None, single_cluster)


def dropped_notes(names: Sequence[str], reason: str = "a linear combination of other columns") -> list[Message]:
    return [Message("dropped_columns", f"No estimate for {listing(names)}: {reason}.")] if names else []


def make_single_cluster_warning(model: Model, subject: str) -> Message:
    clusters = model.settings["cluster"]
    unit = "one group" if model.estimator == "conditional" else "one row, with a leverage of 1,"
    unit = f"one cluster of {' or '.join(clusters)}" if clusters else unit
    return make_warning(
        "single_cluster",
        f"No standard error for {subject}: {unit} determines the estimate, or its residuals are all zero, so its "
        f"robust variance cannot be estimated. --se classical{' in place of --cluster' * bool(clusters)} "
        "assumes independent rows.",
    )


def cluster_statistics(errors: Errors, counts: Sequence[int], inner: Floats) -> tuple[dict[str, Any], list[Message]]:
    if not counts:
        return {}, []
    notes = [
        make_warning(
            "few_clusters",
            f"{name} has only {count} clusters. With fewer than about {FEW_CLUSTERS}, clustered errors tend to "
            f"be too small.",
        )
        for name, count in zip(errors.clusters, counts)
        if count < FEW_CLUSTERS
    ]
    scale = np.sqrt(np.abs(np.diag(inner))) + 1e-300
    if len(counts) > 1 and np.linalg.eigvalsh(inner / scale / scale[:, None])[0] < -1e-10:
        notes.append(
            make_warning(
                "indefinite_covariance",
                "The two-way covariance is not positive definite, so whatever has a negative variance gets no error or "
                f"test. Cluster on one variable, such as --cluster {errors.clusters[int(np.argmax(counts))]}.",
            )
        )
    return {"clusters": min(counts), "clusters_by_variable": dict(zip(errors.clusters, counts))}, notes
