"""Effects of the file's variables on the predictions: slopes, steps, contrasts and ratios."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations as pairs
from typing import NamedTuple

import numpy as np

from binfit.analysis.averages import Averages, Groups
from binfit.analysis.effect_inference import subtract_estimates, summarize_effects
from binfit.analysis.grid import combinations, find_name, grid, parse_axes, parse_number, shown
from binfit.analysis.predictions import FIRTH_NOTE
from binfit.analysis.result import Result, Row, records
from binfit.arrays import Floats, Integers
from binfit.data.store import Store
from binfit.design.bases import moments
from binfit.design.cases import Cases
from binfit.design.frame import Frame, Numbers, Setting, value_label
from binfit.design.groups import crossed_codes, learn_grouping
from binfit.design.learn import has_slope, learn_spec
from binfit.design.ranks import Weighted, quantiles
from binfit.design.sample import Sample, complete_rows, missing_cells
from binfit.errors import InputError, UsageError, counted, listing, quoted
from binfit.formula.functions import FACTORS, arguments
from binfit.formula.syntax import Node
from binfit.messages import Message, make_warning
from binfit.model.fit import Fit, make_single_cluster_warning
from binfit.model.model import Model

MAX_GROUPS = 2_000
MAX_ROWS = 50_000
_DRAW_CELLS, _LEAST_DRAWS = 100_000_000, 1_000
_KINDS = {"difference": "difference", "ratio": "risk ratio", "marginal-odds-ratio": "marginal odds ratio"}


class Question(NamedTuple):
    level: float = 0.95
    terms: Sequence[str] = ()
    change: str | None = None
    scale: str = "difference"
    at: Sequence[str] = ()
    by: Sequence[Node] = ()
    at_means: bool = False
    difference: bool = False
    pairwise: bool = False
    predictions: bool = False

    @property
    def is_ratio(self) -> bool:
        return self.scale in ("ratio", "marginal-odds-ratio")


class _Contrast(NamedTuple):
    label: Row  # term, contrast and kind
    estimates: Floats  # by group; the logs of ratios


def effects(fit: Fit, question: Question) -> Result:
    model, notes = fit.model, list[Message]()
    model.require_probabilities()
    if question.is_ratio and model.name == "ols" and question.scale != "ratio":
        raise UsageError("An odds ratio needs a binary outcome, but the model is ols.")
    if question.at_means and model.absorbed:
        raise UsageError("Absorbed groups have no mean to stand at. Leave out --at-means for the average effects.")
    sample = _usable(fit, question.by, notes)
    model = _thinned(model, 1 if question.at_means else sample.rows, notes)
    names, axes = _variables(model, question), parse_axes(question.at, model.spec.variables, MAX_GROUPS)
    groups, labels = _groups(sample, question.by)
    cases, kinds = sample.cases, model.spec.kinds
    if question.at_means:
        cases, groups = _typical_cases(model, sample, groups), Groups(groups.size, groups.codes and _own_group)
    settings, absorbed_variables = combinations(axes), _find_absorbed_variables(fit, [*names, *axes])
    bias = fit.absorbed.compute_bias() if fit.absorbed and fit.absorbed.compute_bias else None
    places = [
        {name: shown(kinds[name], value) for name, value in each.items()} | label
        for each in settings
        for label in labels
    ]
    if question.difference and len(places) < 2:
        raise UsageError("--difference needs two or more groups, from --by or --at.")
    if question.predictions and not names:
        averages = Averages(model, cases, groups, {}, bias, absorbed_variables)
        found = averages.at(settings).reshape(len(places), -1) if axes else averages.as_observed
        contrasts = [_Contrast({"term": model.subject, "contrast": "prediction", "kind": "prediction"}, found)]
    else:
        plans = [_plan(model, sample, name, question) for name in names]
        parts = [
            [each for plan in plans for each in plan(averages)]
            for averages in (Averages(model, cases, groups, held, bias, absorbed_variables) for held in settings)
        ]
        contrasts = [
            _Contrast(same[0].label, np.concatenate([each.estimates for each in same])) for same in zip(*parts)
        ]
    if len(contrasts) * len(places) > MAX_ROWS:
        raise InputError(f"That makes more than {MAX_ROWS:,} effects. Name fewer --terms or groups.", "limit")
    tabulate = partial(_tabulate_contrasts, fit._replace(model=model), question, list(axes))
    rows = differences = tabulate(contrasts, [{"at": place} if place else {} for place in places])
    document: Row = {
        **model.description(),
        "settings": model.settings,
        "scale": "prediction" if question.predictions else question.scale,
        "at_means": question.at_means,
        "level": question.level,
        "n": round(sample.n),
        "effects": rows,
    }
    if question.difference:
        gaps = [
            each._replace(estimates=subtract_estimates(model, each.estimates[1:], each.estimates[:1]))
            for each in contrasts
        ]
        differences = tabulate(gaps, [{"at": place, "versus": places[0]} for place in places[1:]])
        document |= {"groups": rows, "effects": differences}
    if model.estimator == "corrected":
        notes += _check_correction(fit)
    return Result(document, notes + _notes(model, [*rows, *differences]))


def _check_correction(fit: Fit) -> list[Message]:
    """The thresholds are where the simulation in the manual shows a bias of 5% or more."""
    statistics = fit.model.statistics
    group_size, informative_fraction = (
        statistics["n"] / max(statistics["groups"].values()),
        statistics["n"] / fit.sample.n,
    )
    if group_size >= 8 and informative_fraction >= 0.5:
        return []
    text = (
        f"Groups average {group_size:.1f} rows, and {informative_fraction:.0%} of the rows are informative. With fewer "
        "than 8 rows or 50%, corrected average effects tend to be 5% to 10% too small, and their intervals undercover. "
        "Compare with --model lpm."
    )
    return [make_warning("short_panel", text)]


def _find_absorbed_variables(fit: Fit, names: Sequence[str]) -> set[str]:
    """Those of `names` that have no term of their own and vary only between the absorbed groups."""
    formula, absorbed_variables = fit.model.spec.formula, set()
    main_effects = {term[0].word for term in formula.terms if len(term) == 1 and term[0].kind == "name"}
    for name in set(names) - main_effects - formula.absorbed_names if fit.absorbed else ():
        assert fit.absorbed is not None
        values = np.concatenate(list(fit.sample.cases.map(partial(_encode_as_numbers, name))))
        if fit.absorbed.is_absorbed(values[fit.absorbed.row_indices]):
            absorbed_variables.add(name)
    return absorbed_variables


def _encode_as_numbers(name: str, cases: Cases) -> Floats:
    """Text gets an arbitrary number for each distinct label."""
    if isinstance(value := cases.frame.value(name), Numbers):
        return np.where(np.isnan(value.values), math.pi, value.values)
    return np.asarray(np.take([float(zlib.crc32((text or "").encode())) for text in value.labels.texts], value.codes))


def _usable(fit: Fit, by: Sequence[Node], notes: list[Message]) -> Sample:
    model, sample = fit.model, fit.sample
    if model.absorbed and model.is_linear and model.statistics["groups_dropped"]:
        sample = fit.select_fitted_rows()
    if model.absorbed and model.statistics.get("rows_separated"):
        raise UsageError(
            "Effects are not identified once separated rows are dropped from a model with absorbed effects."
        )
    if by and (lacking := sample.cases.sum(lambda cases: list(missing_cells(by, cases.frame)))):
        rest = sample.where(lambda cases: complete_rows(by, cases.frame))
        if not rest.rows:
            raise InputError(f"No row has a value of {listing(dict.fromkeys(lacking))}.", "no_rows")
        notes.append(
            Message(
                "dropped_rows",
                f"The averages leave out {counted(sample.rows - rest.rows, 'row')} with no "
                f"{listing(dict.fromkeys(lacking))}.",
            )
        )
        return rest
    return sample


def _thinned(model: Model, rows: int, notes: list[Message]) -> Model:
    if model.draws is None or (step := len(model.draws) // max(_LEAST_DRAWS, _DRAW_CELLS // rows)) < 2:
        return model
    text = f"With this many rows, the effects use {len(model.draws[::step]):,} of the {len(model.draws):,} draws."
    notes.append(Message("thinned_draws", text))
    # Laplace draws come in opposite pairs, whose mean is exact only if they stay together.
    return model._replace(draws=model.draws[np.arange(len(model.draws)) // 2 % step == 0])


def _variables(model: Model, question: Question) -> list[str]:
    formula = model.spec.formula
    default = list(dict.fromkeys(name for node in formula.components for name in node.names()))
    if question.terms:
        choices = dict.fromkeys([*default, *(name for node in formula.offsets for name in node.names())])
        return list(dict.fromkeys(find_name(name, choices, "--terms") for name in question.terms))
    if question.predictions:
        return []
    if question.scale == "elasticity":
        default = [name for name in default if _levels(model, name, None) is None and has_slope(model.spec, name)]
    if not default:
        raise UsageError(
            "The model has no variable with an effect of that kind. --predictions gives the average prediction."
        )
    return default


def _levels(model: Model, name: str, change: str | None) -> Mapping[str, Setting] | None:
    """The values between which a variable gets contrasts, unless it gets a slope or a step."""
    variable = model.spec.variables[name]
    nodes = (part for node in model.spec.formula.components for part in node.walk())
    is_factor = variable.kind in ("text", "logical") or any(
        node.is_call(*FACTORS) and node.children[0].text == name for node in nodes
    )
    if variable.levels and len(variable.levels) > 1 and (is_factor or not change):
        return dict(sorted(variable.levels.items(), key=lambda level: level[0] != _find_reference(model, name)))
    if variable.kind in ("text", "logical"):
        raise UsageError(
            f"{quoted(name)} has no levels to contrast in this model. Name the other variables in --terms."
        )
    return {"0": 0.0, "1": 1.0} if variable.is_binary and variable.kind == "number" else None


def _find_reference(model: Model, name: str) -> str | None:
    """The level that `ref=` names, in a factor of this variable alone."""
    for node in model.spec.formula.components:
        if node.is_call(*FACTORS) and node.names() == [name] and "ref" in arguments(node):
            return model.spec.levels[node.text].labels[0]
    return None


def _plan(model: Model, sample: Sample, name: str, question: Question) -> Callable[[Averages], Iterator[_Contrast]]:
    """What to compute for a variable. Quartiles and the like are those of the whole sample."""
    levels, change, kind = _levels(model, name, question.change), question.change, model.spec.variables[name].kind
    if name in model.spec.formula.absorbed_names:  # only the absorbed levels exist, so no other value can be set
        levels, change = _levels(model, name, None), None
    if levels is None and not change:
        change = "iqr" if not has_slope(model.spec, name) else "1" if question.is_ratio else None
    if question.scale == "elasticity" and (levels or change):
        raise UsageError(f"An elasticity needs a continuous variable, and {quoted(name)} is not one.")
    if question.predictions and not levels:
        raise UsageError(f"With --predictions, --terms names factors. For a number, use --at {name}=1,2.")
    sign, step = "/" if question.is_ratio else "-", 0.0
    label = "centred sd" if levels is None and change == "sd" else None
    if levels is None and change:
        values = sample.cases.view(partial(_known_values, name))
        if change == "sd":
            _, mean, sd = moments(values)
            levels = {"low": mean - sd / 2, "high": mean + sd / 2}
        elif change == "iqr":
            levels = dict(zip(("Q1", "Q3"), quantiles(values, [0.25, 0.75]).tolist()))
        elif ":" in change:
            ends = [parse_number(end, kind, "--change") for end in change.split(":", 1)]
            levels = {value_label(kind, end): end for end in ends}
        else:
            step = parse_number(change, "number", "--change")
        if not (step or len(levels or ()) == 2):
            raise UsageError(f"--change {change} is no change. Give a step other than 0, or two different ends.")

    def compare(contrast: str, high: Floats, low: Floats) -> _Contrast:
        scaled = partial(_scaled, question.scale, model.draws is None)
        return _Contrast(
            {"term": name, "contrast": contrast, "kind": _KINDS[question.scale]},
            subtract_estimates(model, scaled(high), scaled(low)),
        )

    def contrasts(averages: Averages) -> Iterator[_Contrast]:
        if levels:
            if question.pairwise and len(levels) ** 2 > 2 * MAX_ROWS:
                raise InputError(f"{quoted(name)} has too many levels for --pairwise. Name other --terms.", "limit")
            found = list(zip(levels, averages.at([{name: value} for value in levels.values()])))
            if question.predictions:
                for level, each in found:
                    yield _Contrast({"term": name, "contrast": level, "kind": "prediction"}, each)
                return
            for low, high in pairs(found, 2) if question.pairwise else ((found[0], other) for other in found[1:]):
                yield compare(label or f"{high[0]} {sign} {low[0]}", high[1], low[1])
        elif step:
            yield compare(f"step {value_label('number', step)}", averages.stepped(name, step), averages.as_observed)
        else:
            contrast, effect = ("ey/ex", "elasticity") if question.scale == "elasticity" else ("dy/dx", "slope")
            yield _Contrast(
                {"term": name, "contrast": contrast, "kind": effect}, averages.slope(name, effect == "elasticity")
            )

    return contrasts


def _known_values(name: str, cases: Cases) -> Weighted:
    values, weights = cases.frame.value(name)[0], cases.weight
    known = ~np.isnan(values)
    return (values, weights) if known.all() else (values[known], None if weights is None else weights[known])


def _scaled(scale: str, has_gradient: bool, estimates: Floats) -> Floats:
    if scale == "difference":
        return estimates
    p = estimates[:, :1] if has_gradient else estimates
    rest = 1 - p if scale == "marginal-odds-ratio" else np.ones_like(p)
    value = np.where((p > 0) & (rest > 0), np.log(p) - np.log(rest), np.nan)
    return np.hstack([value, estimates[:, 1:] / (p * rest)]) if has_gradient else value


def _groups(sample: Sample, by: Sequence[Node]) -> tuple[Groups, list[Row]]:
    if not by:
        return Groups(), [{}]
    groupings = [learn_grouping(node, sample, in_order=True) for node in by]
    sizes = [len(grouping.levels) for grouping in groupings]
    if (size := math.prod(sizes)) > MAX_GROUPS:
        raise InputError(f"--by makes {size:,} groups; the limit is {MAX_GROUPS:,}. Use a coarser column.", "limit")
    present = sample.cases.sum(lambda cases: np.bincount(crossed_codes(groupings, cases.frame), minlength=size)) > 0
    place = np.cumsum(present) - 1
    kinds = [sample.schema[node.word].kind if node.kind == "name" else "text" for node in by]
    labels = [
        {each.node.text: shown(kind, each.levels.labels[code]) for each, kind, code in zip(groupings, kinds, codes)}
        for codes in zip(*np.unravel_index(np.flatnonzero(present), sizes))
    ]
    return Groups(len(labels), lambda frame: place.take(crossed_codes(groupings, frame))), labels


def _typical_cases(model: Model, sample: Sample, groups: Groups) -> Store[Cases]:
    """One row for each group, at its means and most frequent levels. Its line number is its group."""
    rows = []
    for group in range(groups.size):
        own = sample if groups.codes is None else sample.where(partial(_in_group, groups.codes, group))
        frame = grid(learn_spec(model.spec.formula, own, model.spec), {})
        rows.append(Cases(frame._replace(slice=frame.slice._replace(lines=range(group, group + 1))), np.ones(1)))
    return Store.of(sample.cases.machine, rows)


def _in_group(codes: Callable[[Frame], Integers], group: int, cases: Cases) -> Floats:
    return np.asarray(codes(cases.frame) == group)


def _own_group(frame: Frame) -> Integers:
    return frame.slice.line_numbers()


def _tabulate_contrasts(
    fit: Fit, question: Question, held: Sequence[str], contrasts: Sequence[_Contrast], settings: Sequence[Row]
) -> list[Row]:
    model = fit.model
    own_columns = np.zeros((len(contrasts), len(model.spec.columns)), bool)
    coding_names = [{name for node in coding.term for name in node.names()} for coding in model.spec.codings]
    for mask, contrast in zip(own_columns, contrasts):
        changed = {contrast.label["term"], *(held if question.predictions else ())}
        for coding, names in zip(model.spec.codings, coding_names):
            mask[coding.own] = bool(changed & names)
    is_prediction = question.predictions and "versus" not in settings[0]
    columns = summarize_effects(
        fit,
        np.concatenate([each.estimates for each in contrasts]),
        np.repeat(own_columns, len(settings), axis=0),
        question.level,
        "log" if question.is_ratio else "logit" if is_prediction and not model.is_linear else "identity",
        is_prediction,
    )
    labels = (each.label | setting for each in contrasts for setting in settings)
    return [label | row for label, row in zip(labels, records(columns))]


def _notes(model: Model, rows: Sequence[Row]) -> list[Message]:
    notes = [FIRTH_NOTE] if model.estimator == "firth" else []
    if lost := dict.fromkeys(row["term"] for row in rows if math.isnan(row["estimate"])):
        text = (
            f"No estimate for some effects of {listing(lost)}: they depend on a dropped column or an absorbed main "
            "effect, on a slope that is not finite, or on a ratio of predictions outside (0, 1)."
        )
        notes.append(make_warning("not_identified", text))
    known = [row for row in rows if not math.isnan(row["estimate"])]
    without_error = dict.fromkeys(row["term"] for row in known if math.isnan(row["std_error"]))
    if without_error and model.settings["se"] != "classical":
        notes.append(make_single_cluster_warning(model, f"some effects of {listing(without_error)}"))
    if constant := dict.fromkeys(row["term"] for row in known if row["std_error"] == 0):
        notes.append(
            Message("no_test", f"No test for some effects of {listing(constant)}: the model's form fixes their value.")
        )
    sloped = {row["term"] for row in rows if row["kind"] in ("slope", "elasticity")}
    steps = (part for node in model.spec.formula.components for part in node.walk() if _is_step(part))
    if jumping := sorted(sloped.intersection(name for part in steps for name in part.names())):
        text = f"The slope of {listing(jumping)} leaves out its jumps at cuts and comparisons. --change takes them in."
        notes.append(make_warning("discontinuity", text))
    return notes


def _is_step(node: Node) -> bool:
    return node.is_call("cut", "year", "month") or node.is_binary("<", "<=", ">", ">=", "==", "!=", "%in%")
