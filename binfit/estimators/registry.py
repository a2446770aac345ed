"""The estimators, with their capabilities. Each module is imported only when it is used."""

from collections.abc import Callable, Collection
from importlib import import_module

from msgspec import Struct

from binfit.arrays import FloatArray
from binfit.errors import UsageError, format_list
from binfit.estimators.base import Estimate, ModelData, ModelOptions
from binfit.estimators.capabilities import Capability
from binfit.formula.terms import Formula
from binfit.options import describe_feature

C = Capability


class Estimator(Struct, frozen=True, kw_only=True):
    name: str  # as in the JSON
    title: str
    function: str  # "module:function" within this package, of (data, options, start)
    models: tuple[str, ...]
    capabilities: frozenset[Capability]
    method: str | None = None  # None for the default of these models and this formula
    method_option: str = ""  # the feature that selects `method`
    has_absorbed: bool = False
    has_instruments: bool = False
    remedy: str = ""  # for a request that it cannot serve

    def has_capability(self, capability: Capability) -> bool:
        return capability in self.capabilities

    def supports_formula(self, formula: Formula) -> bool:
        return (self.has_absorbed, self.has_instruments) == (bool(formula.absorbed), bool(formula.endogenous))

    def check_features(self, features: Collection[str]) -> None:
        """Raise UsageError if one of `features` needs a capability that this estimator does not declare."""
        for capability in (capability for capability in Capability if capability not in self.capabilities):
            for feature in (feature for feature in capability.features if feature in features):
                subject = (
                    f"{self.title}{' with absorbed effects' * (self.has_absorbed and 'effects' not in self.title)}"
                )
                remedy = self.remedy or "Remove it."
                kind = "not_identified" if capability is C.PREDICTIONS else "usage"
                raise UsageError(f"A fit by {subject} does not support {describe_feature(feature)}. {remedy}", kind)

    def fit(self, data: ModelData, options: ModelOptions, start: FloatArray | None = None) -> Estimate:
        """`start` holds nearby coefficients, which an estimator may ignore."""
        module, _, name = self.function.partition(":")
        function: Callable[[ModelData, ModelOptions, FloatArray | None], Estimate]
        function = getattr(import_module(f"binfit.estimators.{module}"), name)
        estimate: Estimate = function(data, options, start)
        return estimate


_BINOMIAL, _LINEAR = ("logit", "probit", "cloglog"), ("lpm", "ols")
_ROWS = frozenset({C.COUNTS, C.FREQUENCY_WEIGHTS, C.OFFSET})
_FREQUENTIST = _ROWS | {C.SAMPLING_WEIGHTS, C.SCORES}
_NEW_ROWS = frozenset({C.PREDICTIONS, C.INTERVALS, C.AT_MEANS, C.OUT_OF_SAMPLE})
_POOLED = _FREQUENTIST | _NEW_ROWS | {C.LEVERAGE, C.PROFILE, C.CRUDE, C.RESIDUALS, C.PLAIN_DESIGN}
_INFORMATION = frozenset({C.EXPECTED_INFORMATION, C.OBSERVED_INFORMATION})
_MAXIMIZED = frozenset({C.RESTRICTED_FITS, C.PROFILE, C.LIKELIHOOD_RATIO})
_GROUP_EFFECTS = _FREQUENTIST | {C.MULTIPLE_FACTORS, C.PREDICTIONS, C.GROUP_EFFECTS}
_ABSORBED_BINOMIAL = _INFORMATION | {C.DROP_SEPARATED, C.CRUDE}
_CORRECTED = _GROUP_EFFECTS | _ABSORBED_BINOMIAL | {C.LEVERAGE}
_CONDITIONAL = _FREQUENTIST | _ABSORBED_BINOMIAL | _MAXIMIZED


def _define_fixed_effects(
    method: str | None,
    title: str,
    capabilities: frozenset[Capability],
    models: tuple[str, ...] = _BINOMIAL,
    remedy: str = "",
) -> Estimator:
    return Estimator(
        name=method or "fixed_effects",
        title=title,
        function="fixed_effects.binomial:fit_fixed_effects",
        models=models,
        capabilities=capabilities,
        method=method,
        method_option=f"fe_method={method}" if method else "",
        has_absorbed=True,
        remedy=remedy,
    )


ESTIMATORS = (
    Estimator(
        name="likelihood",
        title="maximum likelihood",
        function="glm:fit_glm",
        models=_BINOMIAL,
        capabilities=_POOLED | _INFORMATION | _MAXIMIZED | {C.DROP_SEPARATED},
    ),
    Estimator(
        name="firth",
        title="Firth's penalised likelihood",
        function="firth:fit_firth",
        models=_BINOMIAL,
        capabilities=_POOLED | _INFORMATION | {C.RESTRICTED_FITS},
        method="firth",
        method_option="firth",
    ),
    Estimator(
        name="least_squares",
        title="least squares",
        function="least_squares:fit_least_squares",
        models=_LINEAR,
        capabilities=_POOLED | {C.LEAST_SQUARES},
    ),
    Estimator(
        name="least_squares",
        title="least squares",
        function="in_memory_least_squares:fit_in_memory",
        models=_LINEAR,
        capabilities=_GROUP_EFFECTS | {C.LEAST_SQUARES, C.LEVERAGE, C.CRUDE},
        has_absorbed=True,
    ),
    *(
        Estimator(
            name="two_stage",
            title="two-stage least squares",
            function="in_memory_least_squares:fit_in_memory",
            models=_LINEAR,
            capabilities=capabilities | {C.LEAST_SQUARES},
            has_absorbed=has_absorbed,
            has_instruments=True,
        )
        for has_absorbed, capabilities in ((False, _FREQUENTIST | _NEW_ROWS), (True, _GROUP_EFFECTS))
    ),
    Estimator(
        name="instrumented",
        title="joint maximum likelihood with instruments",
        function="instrumental.probit:fit_instrumented_probit",
        models=("probit",),
        capabilities=(_FREQUENTIST - {C.OFFSET}) | _NEW_ROWS | {C.OBSERVED_INFORMATION},
        has_instruments=True,
    ),
    # The default chooses one of the next two from the group sizes, and the request is then checked again.
    _define_fixed_effects(None, "fixed effects", _CONDITIONAL | _CORRECTED),
    _define_fixed_effects(
        "conditional",
        "conditional maximum likelihood",
        _CONDITIONAL,
        ("logit",),
        "It eliminates the effects of one factor, so it gives odds ratios but no probabilities, and has one score for "
        "each group. Use <option:fe_method=corrected>.",
    ),
    _define_fixed_effects("corrected", "bias-corrected fixed effects (Fernández-Val and Weidner)", _CORRECTED),
    _define_fixed_effects("uncorrected", "uncorrected fixed effects", _CORRECTED | _MAXIMIZED),
    *(
        Estimator(
            name=method,
            title=title,
            function="bayesian.regression:fit_bayesian",
            models=_BINOMIAL,
            capabilities=_ROWS | _NEW_ROWS,
            method=method,
            method_option="command:posterior",
        )
        for method, title in (("mcmc", "Markov chain Monte Carlo"), ("laplace", "Laplace approximation"))
    ),
)
PUBLISHED = Estimator(
    name="published",
    title="published coefficients",
    function="",
    models=_BINOMIAL + _LINEAR,
    capabilities=frozenset({C.COUNTS, C.OFFSET, C.PREDICTIONS}),
)


def select_estimator(formula: Formula, model: str, method: str | None) -> Estimator:
    """Raises UsageError, which names the alternatives, if no estimator fits `model` to `formula` by `method`."""
    by_method = [estimator for estimator in ESTIMATORS if estimator.method == method]
    candidates = [estimator for estimator in by_method if estimator.supports_formula(formula)]
    for estimator in candidates:
        if model in estimator.models:
            return estimator
    parts = ["absorbed effects"] * bool(formula.absorbed) + ["instruments"] * bool(formula.endogenous)
    structure = (
        f" with {format_list(parts)}" if parts else "" if candidates else " without absorbed effects ('y ~ x | unit')"
    )
    option = describe_feature(by_method[0].method_option) if method else None
    models = [f"<option:model={name}>" for estimator in reversed(candidates) for name in estimator.models]
    remedy = f"Use {format_list(models, conjunction='or')}." if models else "Change the formula."
    raise UsageError(
        f"{option or 'No estimator'} {'cannot fit' if option else 'fits'} <option:model={model}>{structure}. {remedy}"
    )


def get_estimator_title(name: str) -> str:
    return next(estimator.title for estimator in (*ESTIMATORS, PUBLISHED) if estimator.name == name)
