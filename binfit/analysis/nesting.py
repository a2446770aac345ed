"""Whether one model's columns lie in the span of another's, so that x is nested in poly(x, 2)."""

import math
from functools import partial

import numpy as np

from binfit.arrays import FloatArray
from binfit.design.build import build_block
from binfit.design.groups import Grouping, encode_crossed_groups, learn_grouping
from binfit.design.observations import DesignBlock, Observations
from binfit.design.outcome import Outcome
from binfit.design.spec import DesignSpec
from binfit.estimators.base import ModelData, ModelOptions
from binfit.estimators.capabilities import Capability
from binfit.estimators.least_squares import solve_least_squares
from binfit.model.fit import Fit, fit_model
from binfit.model.fitted_model import FittedModel


def is_nested(restricted: FittedModel, full: Fit) -> bool:
    """A random linear predictor of `restricted` is regressed on the design of `full`, which must fit it exactly."""
    sample, spec = full.select_fitted_rows(), full.model.spec
    # A random β avoids cancellation. Each entry is scaled by its coefficient's standard error.
    beta = np.sqrt(np.abs(restricted.covariance.diagonal) * sample.weight)
    beta *= np.random.default_rng(0).uniform(1, 2, len(beta))
    states = restricted.spec.states
    factors = [[learn_grouping(node, sample, states) for node in term] for term in restricted.spec.formula.absorbed]
    predict = partial(_compute_linear_predictor, restricted.spec, beta, factors)
    if spec.formula.absorbed:
        observations = sample.observations.map_cached(
            lambda part: Observations(part.frame, predict(part), None, part.counts)
        )
        auxiliary = ModelData(spec, sample._replace(outcome=Outcome("continuous")).with_observations(observations))
        squares = fit_model(auxiliary, ModelOptions(model="ols")).model.statistics.sum_of_squares
    else:
        is_plain = full.model.has_capability(Capability.PLAIN_DESIGN)
        data = full.estimate.data if full.estimate and is_plain else ModelData(spec, sample)
        blocks = data.blocks.map_lazy(
            lambda block: DesignBlock(block.x, predict(block.observations), block.weight, block.offset)
        )
        squares = solve_least_squares(blocks, data.basis.gram)[1]
    return bool(squares is not None and squares < 1e-12 * sample.weight)


def _compute_linear_predictor(
    spec: DesignSpec, beta: FloatArray, factors: list[list[Grouping]], observations: Observations
) -> FloatArray:
    eta = build_block(spec, observations).compute_eta(beta)
    for index, groupings in enumerate(factors):  # an arbitrary effect for each group
        codes = encode_crossed_groups(groupings, observations.frame)
        eta += np.sin(math.sqrt(2 + index) * ((codes + 1.0) % 1_000_003) ** 2)
    return eta
