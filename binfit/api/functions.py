"""The public functions. A keyword is its command-line flag with `_` for `-`; the manual lists them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import structs

from binfit.api.results import CompareResult, EffectsResult, FitResult, PosteriorResult, Predictions
from binfit.api.session import open_session
from binfit.errors import UsageError
from binfit.options import (
    MODELS,
    CommandOptions,
    CompareOptions,
    EffectsOptions,
    FitOptions,
    PosteriorOptions,
    PredictOptions,
    build_options,
)
lazy from binfit.api.compare import run_compare
lazy from binfit.api.effects import run_effects
lazy from binfit.api.fit import run_fit
lazy from binfit.api.posterior import run_posterior
lazy from binfit.api.predict import run_predict


def _add_signature[F: Callable[..., Any]](options_type: type[CommandOptions]) -> Callable[[F], F]:
    """Show the options in place of `**keywords`, for help() and for completion in a notebook."""

    def set_signature(function: F) -> F:
        *positional, _ = inspect.signature(function).parameters.values()
        hidden = {"features", "weights", *(parameter.name for parameter in positional)}
        fields = (field for field in structs.fields(options_type) if field.name not in hidden)
        keywords = [
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default) for field in fields
        ]
        function.__signature__ = inspect.Signature([*positional, *keywords])  # type: ignore[attr-defined]
        return function

    return set_signature


def _assign_model(model: object, keywords: dict[str, Any]) -> dict[str, Any]:
    """`model` is the name of a model, a formula, or a fitted model, its result or its path."""
    is_name = model is None or (isinstance(model, str) and model.lower() in MODELS)
    is_formula = isinstance(model, str) and "~" in model and not model.endswith(".json")
    key = (
        "model"
        if is_name or (keywords.get("formula") and isinstance(model, str) and not is_formula)
        else "formula"
        if is_formula
        else "from_"
    )
    if keywords.get(key) is not None:
        raise UsageError(f"<option:{key}> is given twice. Give it once.")
    return keywords | {key: model}


@_add_signature(FitOptions)
def fit(data: Any, formula: str, **keywords: Any) -> FitResult:
    """Fit `formula` to `data`: a path, a list of paths, a DataFrame, an Arrow stream or a mapping of arrays.

    Raises InputError for invalid options or data, and EstimationError if no valid estimate exists.
    """
    options = build_options(FitOptions, {"data": data, "formula": formula, **keywords})
    with open_session(options) as session:
        return run_fit(session, options)


@_add_signature(PredictOptions)
def predict(data: Any = None, model: Any = None, **keywords: Any) -> Predictions:
    """Predict for the rows of `data`, on the grid `at`, or `solve` for a probability.

    `model` is a fit's result, a loaded model or its path; or, with `formula`, a name such as "probit".
    With `output`, the rows of `data` are streamed to that file, and the result is empty.
    Raises InputError or EstimationError.
    """
    options = build_options(PredictOptions, {"data": data, **_assign_model(model, keywords)})
    with open_session(options) as session:
        return run_predict(session, options)


@_add_signature(EffectsOptions)
def effects(data: Any, model: Any = None, **keywords: Any) -> EffectsResult:
    """Average marginal effects over the rows of `data`. `model` is as in `predict`.

    Raises InputError or EstimationError.
    """
    options = build_options(EffectsOptions, {"data": data, **_assign_model(model, keywords)})
    with open_session(options) as session:
        return run_effects(session, options)


@_add_signature(CompareOptions)
def compare(data: Any = None, formulas: str | Sequence[str] | None = None, **keywords: Any) -> CompareResult:
    """Compare `formulas`, each fitted as every `model`, or the fitted models in `from_`, on the rows of `data`.

    Raises InputError or EstimationError.
    """
    if formulas is not None and keywords.get("formula") is not None:
        raise UsageError("Give `formulas` or `formula`, not both.")
    options = build_options(CompareOptions, {"data": data, "formula": formulas, **keywords})
    with open_session(options) as session:
        return run_compare(session, options)


@_add_signature(PosteriorOptions)
def posterior(data: Any = None, formula: str | None = None, **keywords: Any) -> PosteriorResult:
    """The posterior of the regression `formula`, or of a proportion: of `outcome`, or of `successes` in `trials`.

    Raises InputError or EstimationError.
    """
    options = build_options(PosteriorOptions, {"data": data, "formula": formula, **keywords})
    with open_session(options) as session:
        return run_posterior(session, options)
