"""Each command's options as a frozen type, and the one place that converts and validates them."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from binfit.converters import (
    Choice,
    Converter,
    MissingLimit,
    Multiple,
    make_integer_converter,
    to_axes,
    to_byte_count,
    to_change,
    to_encoding,
    to_finite,
    to_label,
    to_missing_limit,
    to_open_fraction,
    to_path,
    to_probability,
    to_profile,
    to_rules,
    to_separator,
    to_switch,
    to_text,
)
from binfit.errors import UsageError, format_list, quote_text, suggest_choice

MODELS = ("logit", "probit", "cloglog", "lpm", "ols")
LINEAR_MODELS = ("lpm", "ols")


class CommandOptions(Struct, frozen=True, kw_only=True):
    command: ClassVar[str]
    features: frozenset[str] = frozenset()  # see get_features
    data: Any = None
    where: str | None = None
    sep: str | None = None
    decimal: str | None = None
    quote: str | None = None
    encoding: str | None = None
    na: tuple[str, ...] = ()
    max_missing: MissingLimit | None = None
    event: str | None = None
    trials: str | None = None
    frequency_weights: str | None = None
    sampling_weights: str | None = None
    weights: str | None = None  # always refused, with the two kinds to choose from
    se: str | None = None
    cluster: tuple[str, ...] = ()
    information: str | None = None
    firth: bool = False
    drop_separated: bool = False
    fe_method: str | None = None
    format: str | None = None
    table: str | None = None
    output: str | None = None
    plot: str | None = None
    level: float = 0.95
    seed: int = 1
    threads: int | None = None
    memory: int | None = None
    scheduler: str | None = None


class SingleModelOptions(CommandOptions, frozen=True, kw_only=True):
    formula: str | None = None
    model: str = "logit"


class FitOptions(SingleModelOptions, frozen=True, kw_only=True):
    command = "fit"
    save_groups: bool = False
    ci: str = "wald"
    anova: bool = False
    test: tuple[str, ...] = ()
    crude: bool = False
    diagnostics: bool = False
    profile: str | tuple[str, Any] | None = None
    along: str | None = None
    window: int | None = None


class PredictOptions(SingleModelOptions, frozen=True, kw_only=True):
    command = "predict"
    from_: Any = None  # a path, a FittedModel or a result
    at: tuple[tuple[str, Any], ...] = ()
    scale: str = "response"
    keep: tuple[str, ...] | None = None
    prefix: str = ""
    no_intervals: bool = False
    threshold: float | None = None
    residuals: bool = False
    unseen: str = "error"
    solve: str | None = None
    probability: tuple[float, ...] = (0.5,)
    coefficients: tuple[float, ...] = ()


class EffectsOptions(SingleModelOptions, frozen=True, kw_only=True):
    command = "effects"
    from_: Any = None
    terms: tuple[str, ...] = ()
    change: str | None = None
    scale: str = "difference"
    at_means: bool = False
    at: tuple[tuple[str, Any], ...] = ()
    by: tuple[str, ...] = ()
    difference: bool = False
    pairwise: bool = False
    predictions: bool = False


class CompareOptions(CommandOptions, frozen=True, kw_only=True):
    command = "compare"
    formula: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    from_: tuple[Any, ...] = ()
    cv: int | None = None
    holdout: Any = None
    exponentiate: bool = False
    at: tuple[tuple[str, Any], ...] = ()
    along: str | None = None
    window: int | None = None


class PosteriorOptions(SingleModelOptions, frozen=True, kw_only=True):
    command = "posterior"
    successes: int | None = None
    outcome: str | None = None
    by: str | None = None
    grid: int | None = None
    above: float | None = None
    predictive: int | None = None
    theta: float | None = None
    method: str = "mcmc"
    loo: bool = False
    prior: tuple[str, ...] = ()
    draws: int = 4_000
    draws_out: str | None = None


def _keep_value(value: Any) -> Any:
    return value


def _assign_converter(names: str, converter: Converter) -> dict[str, Converter]:
    return dict.fromkeys(names.split(), converter)


# By option name, or by "command.name" where the commands differ.
_CONVERTERS: dict[str, Converter] = {
    **_assign_converter("data from_ holdout", _keep_value),
    **_assign_converter("where formula frequency_weights sampling_weights weights table scheduler along", to_text),
    **_assign_converter("prefix solve outcome posterior.by", to_text),
    **_assign_converter("cluster test keep terms by compare.formula", Multiple(to_text)),
    **_assign_converter("firth drop_separated save_groups anova crude diagnostics no_intervals residuals", to_switch),
    **_assign_converter("at_means difference pairwise predictions exponentiate loo", to_switch),
    **_assign_converter("output plot draws_out", to_path),
    **_assign_converter("event trials", to_label),
    **_assign_converter("na prior", to_rules),
    **_assign_converter("threshold above theta", to_probability),
    "sep": to_separator,
    "encoding": to_encoding,
    "max_missing": to_missing_limit,
    "memory": to_byte_count,
    "level": to_open_fraction,
    "at": to_axes,
    "profile": to_profile,
    "change": to_change,
    "probability": Multiple(to_open_fraction),
    "coefficients": Multiple(to_finite),
    "compare.from_": Multiple(_keep_value),
    "seed": make_integer_converter(0, 2**53),
    "threads": make_integer_converter(1, 4_096),
    "window": make_integer_converter(1, 10**15),
    "cv": make_integer_converter(2, 1_000),
    "successes": make_integer_converter(0, 10**15),
    "grid": make_integer_converter(2, 1_000_001),
    "predictive": make_integer_converter(1, 1_000_000),
    "draws": make_integer_converter(100, 1_000_000),
    "model": Choice(MODELS),
    "compare.model": Multiple(Choice(MODELS)),
    "decimal": Choice((".", ",")),
    "quote": Choice(("double", "none")),
    "se": Choice(("classical", "hc0", "hc1", "hc2", "hc3", "robust")),
    "information": Choice(("expected", "observed")),
    "fe_method": Choice(("conditional", "corrected", "uncorrected")),
    "format": Choice(("table", "csv", "json", "markdown", "latex")),
    "ci": Choice(("wald", "profile")),
    "unseen": Choice(("error", "missing")),
    "method": Choice(("mcmc", "laplace")),
    "predict.scale": Choice(("response", "link", "odds")),
    "effects.scale": Choice(("difference", "ratio", "marginal-odds-ratio", "elasticity")),
}


def get_converter(command: str, name: str) -> Converter:
    return _CONVERTERS.get(f"{command}.{name}") or _CONVERTERS[name]


def get_choices(command: str, name: str) -> tuple[str, ...]:
    converter = get_converter(command, name)
    converter = converter.convert if isinstance(converter, Multiple) else converter
    return tuple(converter.choices) if isinstance(converter, Choice) else ()


def build_options[O: CommandOptions](options_type: type[O], arguments: Mapping[str, Any]) -> O:
    """Convert and validate `arguments`, of which None means the default. Raises UsageError."""
    command, names, values = options_type.command, options_type.__struct_fields__[1:], {}
    for name, value in arguments.items():
        if name not in names:
            raise UsageError(f"{command} has no option {quote_text(name)}. {suggest_choice(name, names)}")
        if value is None:
            continue
        try:
            values[name] = get_converter(command, name)(value)
        except ValueError as error:
            choices = get_choices(command, name) if isinstance(value, str) else ()
            if choices and (hint := suggest_choice(value, choices)).endswith("?"):
                raise UsageError(f"<option:{name}> cannot be {quote_text(value)}. {hint}") from None
            raise UsageError(f"<option:{name}> takes {error}, not {quote_text(value)}.") from None
    features = get_features(command, values)
    check_rules(command, features)
    return options_type(features=features, **values)


def get_features(command: str, values: Mapping[str, Any]) -> frozenset[str]:
    """A request's features: "command:NAME", each given option's "NAME", and a choice's "NAME=VALUE".

    Later steps add "formula:..." for the formula's structure, and "fitted=MODEL" for the model in use.
    """
    features = {f"command:{command}"}
    for name, value in values.items():
        if value is not False and not (isinstance(value, tuple) and not value and name != "keep"):
            choices = (value if isinstance(value, tuple) else [value]) if get_choices(command, name) else ()
            features |= {name, *(f"{name}={choice}" for choice in choices)}
    return frozenset(features)


def describe_feature(feature: str) -> str:
    descriptions = {
        "formula:counts": "cbind()",
        "formula:offset": "an offset",
        "formula:multiple_absorbed": "several absorbed factors",
    }
    if feature.startswith("command:"):
        return f"binfit {feature.removeprefix('command:')}"
    return descriptions.get(feature) or f"<option:{feature.replace('fitted=', 'model=')}>"


class Rule(NamedTuple):
    """If a request has any feature of `when`, it must have one of `needs` and none of `excludes`.

    With neither, `when` is refused. What an estimator supports is declared in its capabilities, not here.
    """

    when: str
    needs: str = ""
    excludes: str = ""
    reason: str = ""


_FREQUENTIST = "sampling_weights se cluster information firth drop_separated fe_method"
_ESTIMATION = f"event trials frequency_weights {_FREQUENTIST}"
_LINEAR = "fitted=lpm fitted=ols"
_SHARED_RULES = [
    Rule(
        "weights",
        reason="Say which kind of weights: <option:frequency_weights> (each row stands for that many observations) or "
        "<option:sampling_weights> (survey weights).",
    ),
    Rule("table", excludes="format=json", reason="JSON holds every table."),
    Rule("from_", excludes=f"formula model {_ESTIMATION}", reason="A saved model is not fitted again."),
    Rule("where sep decimal quote encoding na max_missing scheduler", needs="data"),
    Rule("se", excludes="cluster", reason="Clustered standard errors are robust already."),
    Rule("se=classical", excludes="sampling_weights", reason="Survey weights need robust standard errors."),
    Rule("se=hc2 se=hc3", excludes="formula:multiple_absorbed", reason="Use <option:se=hc1> or <option:cluster>."),
    Rule(
        "frequency_weights", excludes="sampling_weights", reason="Multiply the two into one column of sampling weights."
    ),
    Rule("firth", excludes="drop_separated fe_method", reason="They select different estimators."),
    Rule("event", excludes="trials formula:counts fitted=ols", reason="That outcome has no event to choose."),
    Rule("formula:counts", excludes="trials", reason="cbind() already gives the trials."),
    Rule("fitted=ols", excludes="trials formula:counts", reason="Counts are a binary outcome. Use <option:model=lpm>."),
    Rule("fitted=ols", excludes="threshold solve scale=marginal-odds-ratio", reason="That needs a binary outcome."),
    Rule("along window", needs="plot"),
]
RULES = {
    "fit": [
        Rule("command:fit", needs="data", reason="Name a file."),
        Rule("command:fit", needs="formula", reason="For example: 'voted ~ age + party'."),
        *_SHARED_RULES,
        Rule(
            "ci=profile",
            excludes="se=hc0 se=hc1 se=hc2 se=hc3 se=robust cluster sampling_weights",
            reason="Likelihood ratios need a likelihood with classical standard errors.",
        ),
    ],
    "predict": [
        Rule("command:predict", needs="formula from_"),
        Rule("command:predict", needs="data at solve", reason="There is nothing to predict for."),
        Rule("coefficients", needs="formula", excludes=f"{_ESTIMATION} residuals level"),
        Rule("formula", needs="data coefficients"),
        *_SHARED_RULES,
        Rule("probability", needs="solve"),
        Rule("solve", excludes="scale keep prefix no_intervals threshold residuals unseen plot"),
        Rule("at", excludes="keep residuals", reason="A grid has no input rows."),
        Rule("plot", needs="at"),
        Rule("scale=odds", excludes=_LINEAR, reason="Odds need a logit, probit or cloglog."),
    ],
    "effects": [
        Rule("command:effects", needs="formula from_"),
        Rule("command:effects", needs="data", reason="Effects are averages over rows."),
        *_SHARED_RULES,
        Rule("difference", needs="by at"),
        Rule("predictions", excludes="change scale pairwise"),
        Rule("scale=elasticity", excludes="change pairwise"),
    ],
    "compare": [
        Rule("command:compare", needs="formula from_"),
        Rule("formula plot holdout", needs="data"),
        *_SHARED_RULES,
        Rule("cv", excludes="from_", reason="Cross-validation fits each model again, so give it as <option:formula>."),
        Rule(
            "model=ols",
            excludes="model=logit model=probit model=cloglog model=lpm",
            reason="ols has a continuous outcome. Use lpm.",
        ),
        Rule(
            "drop_separated",
            reason="<option:drop_separated> would give each model its own rows. Use <option:firth>, or <option:where>.",
        ),
        Rule(
            "exponentiate",
            excludes=f"fitted=probit fitted=cloglog {_LINEAR}",
            reason="Only a logit has odds ratios. Pass <option:model=logit>.",
        ),
    ],
    "posterior": [
        Rule("command:posterior", needs="successes outcome formula theta"),
        *(
            Rule(name, reason=f"<option:{name}> has no Bayesian meaning. Remove it, or use binfit fit.")
            for name in _FREQUENTIST.split()
        ),
        *_SHARED_RULES,
        Rule("successes", needs="trials", excludes="data outcome formula theta by event frequency_weights"),
        Rule("outcome formula", needs="data"),
        Rule("formula", excludes="outcome by grid above predictive theta"),
        Rule("model method loo", needs="formula"),
        Rule("draws", needs="formula draws_out"),
        Rule(
            "theta",
            needs="predictive",
            excludes="data trials prior grid above by draws_out level event frequency_weights",
        ),
    ],
}


def check_rules(command: str, features: Collection[str]) -> None:
    """Raise UsageError if `features` break one of the rules of `command`."""

    def find_present(candidates: str) -> list[str]:
        return [describe_feature(feature) for feature in candidates.split() if feature in features]

    for rule in RULES[command]:
        for subject in find_present(rule.when)[:1]:
            if conflicts := find_present(rule.excludes):
                raise UsageError(f"{subject} cannot be used with {conflicts[0]}. {rule.reason}".rstrip())
            if rule.needs and not find_present(rule.needs):
                choices = format_list(map(describe_feature, rule.needs.split()), conjunction="or")
                raise UsageError(f"{subject} needs {choices}. {rule.reason}".rstrip())
            if not (rule.needs or rule.excludes):
                raise UsageError(rule.reason)
