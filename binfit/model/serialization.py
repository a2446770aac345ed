"""Load a saved model. msgspec validates the types, and this module the consistency. Nothing is ever executed."""

import json
import math
import os
from typing import Any

import msgspec
import numpy as np

from binfit.arrays import FloatArray
from binfit.design.absorbed import AbsorbedFactor
from binfit.design.frame import parse_label
from binfit.design.groups import Grouping
from binfit.design.levels import Levels
from binfit.design.outcome import Outcome
from binfit.design.spec import DesignSpec, Variable, make_spec
from binfit.design.transforms import get_state_sizes
from binfit.errors import InputError
from binfit.estimators.capabilities import Capability
from binfit.estimators.registry import ESTIMATORS
from binfit.formula.functions import BASIS_FUNCTIONS
from binfit.formula.terms import parse_formula
from binfit.inference.covariance import COVARIANCE_ESTIMATORS
from binfit.inference.wald import Covariance
from binfit.messages import make_warning
from binfit.model.fitted_model import FittedModel
from binfit.model.migrations import MIGRATIONS
from binfit.model.saved_model import FORMAT_VERSION, SavedFactor, SavedModel

MAX_BYTES = 1 << 30


def load_model(path: str | os.PathLike[str]) -> FittedModel:
    """Load the model that `fit` or `posterior` saved at `path`. Raises InputError if it is unreadable or invalid."""
    path = os.fspath(path)
    name = "standard input" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(64)
            if not content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{") and (
                content.strip() or len(content) < 64
            ):
                hint = (
                    "Add <option:json> to the command before the pipe." if path == "-" else "Save a fit as model.json."
                )
                raise InputError(f"{name} is not a model in JSON. {hint}", "model_file")
            if (
                os.fstat(file.fileno()).st_size > MAX_BYTES
                or len(content := content + file.read(MAX_BYTES)) > MAX_BYTES
            ):
                raise InputError(f"{name} exceeds the limit for a model ({MAX_BYTES >> 20:,} MB).", "limit")
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.", "file") from error
    try:
        return _restore_model(_decode_model(content, name))
    except (msgspec.MsgspecError, ValueError, RecursionError, OverflowError) as error:
        raise InputError(f"{name} is damaged ({error}). Fit the model again.", "model_file") from None


def _decode_model(content: bytes, name: str) -> SavedModel:
    document = msgspec.json.decode(content.decode(json.detect_encoding(content)), type=dict[str, Any])
    if "error" in document:
        raise InputError(f"{name} holds no model: the command that wrote it failed.", "model_file")
    if "format_version" not in document:
        raise InputError(f"{name} is not a model. Save the result of fit or posterior as model.json.", "model_file")
    if (version := msgspec.convert(document["format_version"], int)) > FORMAT_VERSION:
        message = f"{name} has format version {version}, but this binfit reads up to {FORMAT_VERSION}. Upgrade binfit."
        raise InputError(message, "model_file")
    while version in MIGRATIONS:
        document, version = MIGRATIONS[version](document), version + 1
    return msgspec.convert(document, SavedModel, dec_hook=_decode_array)


def _decode_array(array_type: type, value: object) -> FloatArray:
    array = np.array(msgspec.convert(value, list[Any]))
    _check_field(array.dtype.kind in "if", "an array")
    return array.astype(float)


def _check_field(is_valid: object, name: str) -> None:
    if not is_valid:
        raise ValueError(f"{name} is missing or invalid")


def _restore_model(saved: SavedModel) -> FittedModel:
    state, settings, spec = saved.state, saved.settings, _restore_spec(saved)
    candidates = [
        estimator
        for estimator in ESTIMATORS
        if estimator.name == saved.estimator
        and saved.model in estimator.models
        and estimator.supports_formula(spec.formula)
    ]
    _check_field(candidates, "estimator")
    _check_field(settings.se in COVARIANCE_ESTIMATORS, "se")
    estimator, count = candidates[0], len(spec.columns)
    _check_field(tuple(row.term for row in saved.coefficients) == spec.columns, "coefficients")
    kept = np.flatnonzero([row.estimate is not None for row in saved.coefficients])
    _check_field(len(kept), "estimate")
    factor_count = len(spec.formula.absorbed) * estimator.has_capability(Capability.GROUP_EFFECTS)
    _check_field(len(state.absorbed) in (0, factor_count), "absorbed")
    absorbed = tuple(_restore_factor(spec, index, factor) for index, factor in enumerate(state.absorbed))
    coefficients = np.concatenate(
        [[row.estimate or 0.0 for row in saved.coefficients], *(factor.effects for factor in state.absorbed)]
    )
    if (covariance := state.factored_covariance) is None:
        covariance, matrix = Covariance(np.zeros((count, count))), _decode_array(np.ndarray, saved.covariance.matrix)
        _check_field(matrix.shape == (len(kept), len(kept)), "covariance")
        covariance.inner[np.ix_(kept, kept)] = matrix
    bread = covariance if state.bread == "covariance" else state.bread
    _check_field(bool(bread) == estimator.has_capability(Capability.RESIDUALS), "bread")
    for factored in filter(None, (covariance, bread)):
        _check_covariance(factored, count)
    is_grouped = settings.trials or spec.formula.failures
    _check_field(
        state.outcome_kind == ("counts" if is_grouped else "continuous" if saved.model == "ols" else "binary"),
        "outcome_kind",
    )
    _check_field(state.outcome_kind != "binary" or None not in (saved.event, state.non_event), "event")
    _check_field((state.draws is None) == estimator.has_capability(Capability.SCORES), "draws")
    _check_field(state.draws is None or (state.draws.shape[1:] == (count,) and len(state.draws) > 1), "draws")
    aliases = state.aliases if state.aliases.size else np.zeros((0, len(coefficients)))
    _check_field(aliases.shape == (count - len(kept), len(coefficients)), "aliases")
    return FittedModel(
        name=saved.model,
        estimator=estimator,
        spec=spec,
        outcome=Outcome(state.outcome_kind, saved.event, state.non_event),
        coefficients=coefficients,
        kept=kept,
        aliases=aliases,
        covariance=covariance,
        statistics=saved.statistics,
        settings=settings,
        df=state.df,
        bread=bread,
        absorbed=absorbed,
        draws=state.draws,
        warnings=tuple(make_warning(warning.code, warning.message) for warning in state.warnings),
    )


def _restore_levels(labels: tuple[str, ...]) -> Levels:
    _check_field(len(set(labels)) == len(labels), "levels")
    return Levels(labels)


def _restore_spec(saved: SavedModel) -> DesignSpec:
    state, variables, states = saved.state, {}, {}
    formula = parse_formula(saved.formula, state.dot or (), state.shadowed, is_saved=True)
    for name in dict.fromkeys(name for node in formula.predictors for name in node.get_names()):
        _check_field(name in state.variables, name)
        variables[name] = variable = Variable(**msgspec.structs.asdict(state.variables[name]))
        labels = (value for value in (variable.typical, *(variable.levels or {}).values()) if isinstance(value, str))
        _check_field(
            variable.kind == "text" or all(math.isfinite(parse_label(variable.kind, label)) for label in labels), name
        )
    for call in (call for node in (*formula.predictors, *formula.outcomes) for call in node.iter_nodes()):
        if call.is_call(*BASIS_FUNCTIONS):
            states[call.text] = values = state.transforms.get(call.text, {})
            _check_field({key: len(value) for key, value in values.items()} == get_state_sizes(call), call.text)
            knots, scales = values.get("knots", (0.0, 1.0)), values.get("sd", (1,)) + values.get("norm", ())
            _check_field(min(scales) > 0 and knots == tuple(sorted(knots)) and knots[0] < knots[-1], call.text)
    return make_spec(
        formula, variables, states, {text: _restore_levels(labels) for text, labels in state.levels.items()}
    )


def _restore_factor(spec: DesignSpec, index: int, saved: SavedFactor) -> AbsorbedFactor:
    nodes, keys = spec.formula.absorbed[index], np.array(saved.cells, np.int64)
    _check_field(len(saved.levels) == len(nodes) and len(keys) and (np.diff(keys) > 0).all(), "absorbed")
    _check_field(
        saved.effects.shape == keys.shape and (saved.parts is None or len(saved.parts) == len(keys)), "absorbed"
    )
    groupings = tuple(Grouping(node, _restore_levels(labels), spec.states) for node, labels in zip(nodes, saved.levels))
    return AbsorbedFactor(groupings, keys, None if saved.parts is None else np.array(saved.parts, np.int64))


def _check_covariance(covariance: Covariance, column_count: int) -> None:
    loadings, space = covariance.loadings, covariance.single_cluster
    size = column_count if loadings is None else len(loadings)
    _check_field(
        covariance.inner.shape == (size, size) and (loadings is None or loadings.shape == (size, column_count)),
        "covariance",
    )
    _check_field(
        space is None or (space.bread.shape == (size, size) and space.directions.shape[1:] == (size,)), "single_cluster"
    )
