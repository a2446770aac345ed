"""Learn a spec from the rows of a sample."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray
from binfit.design.evaluate import evaluate_categories, evaluate_expression, make_undefined_error
from binfit.design.frame import Categories, Frame, Numbers, Scalar, Value, format_label, is_missing, make_empty_frame
from binfit.design.levels import Levels, check_case, get_sort_key
from binfit.design.observations import Observations
from binfit.design.sample import Sample, learn_states
from binfit.design.spec import MAX_COEFFICIENTS, DesignSpec, Variable, make_column_limit_error, make_spec
from binfit.design.transforms import TransformStates
from binfit.errors import quote_text, suggest_choice
from binfit.execution.store import PartitionStore
from binfit.formula.functions import FACTOR_FUNCTIONS, bind_arguments, get_operands, parse_constant
from binfit.formula.parser import COMPARISONS, Node
from binfit.formula.terms import Formula
from binfit.linalg.matrix import get_ones
from binfit.readers.columns import Labels


class _Category(NamedTuple):
    sort_key: tuple[tuple[float, str, str], ...]
    weight: float
    example: Scalar  # a value of the variable in this category

    def __add__(self, other: _Category) -> _Category:  # type: ignore[override]
        return self._replace(weight=self.weight + other.weight)


def learn_spec(formula: Formula, sample: Sample, fixed_spec: DesignSpec | None = None) -> DesignSpec:
    """Learn the spec of `formula` on `sample`. With a `fixed` spec, keep its design and relearn only the variables.

    Raises InputError for a factor with under two levels, an undefined value, or too many coefficients.
    """
    observations = sample.observations
    states = fixed_spec.states if fixed_spec else {**sample.states, **learn_states(formula.predictors, observations)}
    nodes_by_name: dict[str, list[Node]] = {}
    for node in (*formula.components, *formula.offsets):
        for name in node.get_names():
            nodes_by_name.setdefault(name, []).append(node)
    labels = {name: labels for name in nodes_by_name if (labels := sample.schema[name].labels) is not None}
    numeric = [name for name in nodes_by_name if sample.schema[name].kind != "text"]
    label_weights, summaries = observations.sum(partial(_summarize_variables, labels, numeric))
    # An expression of a single labeled column is learned from its distinct labels, not from every row.
    label_stores = {name: _make_label_observations(name, sample, label_weights[name]) for name in labels}

    def collect_categories(nodes: Sequence[Node], name: str | None = None) -> dict[str, _Category]:
        names = list({name for node in nodes for name in node.get_names()})
        rows = label_stores.get(names[0], observations) if len(names) == 1 else observations
        categories = rows.sum(partial(_count_categories, nodes, name, states, rows is observations))
        return dict(sorted(categories.items(), key=lambda item: item[1].sort_key))

    typed_frame = _make_typed_frame(sample)
    levels = dict(fixed_spec.levels) if fixed_spec else {}
    for node in () if fixed_spec else formula.components:
        if isinstance(value := evaluate_expression(node, typed_frame, states), Categories):
            levels[node.text] = _make_levels(node, list(collect_categories([node])))
        elif value.kind == "logical":
            levels[node.text] = Levels(["false", "true"])
    lows, highs, sums, weights, nonbinary_count = np.array(summaries).transpose(1, 0, 2)
    columns = zip(lows.min(0), highs.max(0), sums.sum(0) / weights.sum(0), nonbinary_count.sum(0))
    ranges = dict(zip(numeric, (tuple(map(float, column)) for column in columns)))
    variables = {}
    for name, nodes in nodes_by_name.items():
        kind = sample.schema[name].kind
        low, high, mean, nonbinary_count = ranges.get(name, (np.nan,) * 4)
        variable = Variable(kind, mean, low, high, not nonbinary_count) if low <= high else Variable(kind, 0.0)
        discrete_uses = dict(
            use for node in nodes for use in _iter_discrete_uses(node, name, kind in ("text", "logical"))
        )
        factor_nodes = [
            node for node in discrete_uses.values() if node and (node.kind == "name" or _is_factor_of_column(node))
        ]
        if factor_nodes or ("smooth" not in discrete_uses and any(discrete_uses.values())):
            parts = factor_nodes[:1] or [node for node in discrete_uses.values() if node]
            categories = collect_categories(parts, name)
            order = (
                levels[factor_nodes[0].text].labels if factor_nodes and factor_nodes[0].text in levels else categories
            )
            variable = variable._replace(
                levels={label: categories[label].example for label in order if label in categories}
            )
            if categories and (factor_nodes or kind == "text"):
                variable = variable._replace(typical=max(categories.values(), key=lambda item: item.weight).example)
        variables[name] = variable
    for name in (name for factor in formula.absorbed for node in factor for name in node.get_names()):
        variables.setdefault(name, Variable(sample.schema[name].kind, 0.0))
    return make_spec(formula, variables, states, levels)


def _make_typed_frame(sample: Sample) -> Frame:
    """A frame with no rows, for inferring an expression's type."""
    overrides: dict[str, Value] = {
        name: Numbers(np.zeros(0)) if column.labels is None else Categories(np.arange(0), column.labels)
        for name, column in sample.schema.items()
    }
    return make_empty_frame(0, sample.schema).with_values(overrides)


def _summarize_variables(
    labels: dict[str, Labels], numeric: list[str], observations: Observations
) -> tuple[dict[str, FloatArray], list[FloatArray]]:
    """Each label's weight; and each numeric column's minimum, maximum, sum, weight and nonbinary flag."""
    frame, weight = observations.frame, observations.weight
    label_weights = {
        name: np.bincount(frame.batch.codes[name], weight, len(item.texts)) for name, item in labels.items()
    }
    weight = get_ones(frame.row_count) if weight is None else weight
    table = _compute_statistics(frame.batch.numbers, weight)
    numeric_indices = frame.batch.numeric_indices
    columns = [
        table[:, numeric_indices[name]]
        if name in numeric_indices
        else _compute_statistics(frame.get_value(name)[0][None], weight)[:, 0]
        for name in numeric
    ]
    return label_weights, [np.array(columns).reshape(-1, 5).T]


def _compute_statistics(values: FloatArray, weight: FloatArray) -> FloatArray:
    low, high = values.min(axis=1, initial=np.inf), values.max(axis=1, initial=-np.inf)
    table = np.array([low, high, np.dot(values, weight), np.full(len(values), weight.sum()), (low < 0) | (high > 1)])
    for row in np.flatnonzero(np.isnan(low) | (table[4] == 0)):
        is_present = ~np.isnan(values[row])  # a column used in is.na() may have missing values
        x, w = values[row][is_present], weight[is_present]
        table[:, row] = x.min(initial=np.inf), x.max(initial=-np.inf), x @ w, w.sum(), ((x != 0) & (x != 1)).any()
    return table


def _make_label_observations(name: str, sample: Sample, weights: FloatArray) -> PartitionStore[Observations]:
    codes, labels = np.flatnonzero(weights), sample.schema[name].labels
    assert labels is not None
    frame = make_empty_frame(len(codes), sample.schema).with_values({name: Categories(codes, labels)})
    return PartitionStore.from_items(
        sample.observations.executor, [Observations(frame, get_ones(len(codes)), frequency_weights=weights[codes])]
    )


def _count_categories(
    nodes: Sequence[Node], name: str | None, states: TransformStates, reject_missing: bool, observations: Observations
) -> dict[str, _Category]:
    """The observed combinations of the values of `nodes`."""
    frame = observations.frame
    values = [evaluate_categories(node, frame, states) for node in nodes]
    cells = np.zeros(frame.row_count, np.intp)
    for node, value in zip(nodes, values):
        if reject_missing and name is None and (missing_mask := is_missing(value)).any():
            raise make_undefined_error(node, frame, int(missing_mask.argmax()))
        cells = cells * len(value.labels.texts) + value.codes
    _, rows, cells = np.unique(cells, return_index=True, return_inverse=True)
    if len(rows) > 4 * MAX_COEFFICIENTS:
        if name is None:
            raise make_column_limit_error(nodes[0].text)
        return {}
    categories: dict[str, _Category] = {}
    raw_value = frame.get_stored_value(name) if name else values[0]
    for row, weight in zip(rows.tolist(), np.bincount(cells, observations.weight).tolist()):
        texts = [value.labels.texts[value.codes[row]] for value in values]
        example = (
            float(raw_value.values[row])
            if isinstance(raw_value, Numbers)
            else raw_value.labels.texts[raw_value.codes[row]]
        )
        if None not in texts and example is not None and example == example:
            category = _Category(
                tuple(get_sort_key(value.labels, value.codes[row]) for value in values), weight, example
            )
            label = ", ".join(map(str, texts))
            existing = categories.setdefault(label, category._replace(weight=0))
            categories[label] = (existing + category)._replace(example=min(existing.example, example))
    return categories


def _make_levels(node: Node, labels: list[str]) -> Levels:
    if node.kind == "name":
        check_case(node.value, labels)
    if len(labels) < 2:
        level = f"only the level {quote_text(labels[0])}" if labels else "no level"
        raise node.make_error(f"{quote_text(node.text)} has {level} in the rows used. Remove it from the formula.")
    if node.is_call(*FACTOR_FUNCTIONS) and (reference_node := bind_arguments(node).get("ref")):
        reference = format_label(
            "logical" if reference_node.kind == "logical" else "number", parse_constant(reference_node)
        )
        if reference not in labels:
            raise reference_node.make_error(
                f"There is no level {quote_text(reference)}. {suggest_choice(reference, labels)}"
            )
        labels.insert(0, labels.pop(labels.index(reference)))
    return Levels(labels)


def _is_factor_of_column(node: Node) -> bool:
    return node.is_call(*FACTOR_FUNCTIONS) and bind_arguments(node)["x"].kind == "name"


def _iter_discrete_uses(
    node: Node, name: str, is_discrete: bool, is_compared: bool = False
) -> Iterator[tuple[str, Node | None]]:
    """The maximal subexpressions that discretize `name` alone, by key. Other uses yield "smooth" or "compared"."""
    names = node.get_names()
    if name not in names:
        return
    is_discretizing = (
        node.is_call(*FACTOR_FUNCTIONS, "lower", "cut", "year", "month", "is.na")
        or node.is_binary(*COMPARISONS, "%in%", "&", "|")
        or node[:2] == ("prefix", "!")
    )
    if (is_discretizing and len(names) == 1) or (node.kind == "name" and is_discrete):
        yield node.key, node
    elif node.kind == "name":
        yield ("compared" if is_compared else "smooth"), None
    else:
        for child in get_operands(node):
            yield from _iter_discrete_uses(child, name, is_discrete, is_compared or is_discretizing)


def has_slope(spec: DesignSpec, name: str) -> bool:
    nodes = (*spec.formula.components, *spec.formula.offsets)
    return any(key == "smooth" for node in nodes for key, _ in _iter_discrete_uses(node, name, False))
