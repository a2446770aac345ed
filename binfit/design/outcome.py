"""The outcome: which value is the event, and each row's y."""

import unicodedata
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from binfit.arrays import BoolArray, FloatArray
from binfit.design.evaluate import evaluate_expression, evaluate_numbers, make_undefined_error, require_finite
from binfit.design.frame import Categories, Frame, Numbers, format_label, is_missing, parse_label
from binfit.design.transforms import TransformStates
from binfit.errors import InputError, format_list, quote_text
from binfit.execution.store import PartitionStore
from binfit.formula.parser import Node
from binfit.readers.columns import Labels, format_number_label

_EVENT_BY_NON_EVENT = ({"0": "1"}, {"false": "true"}, {"no": "yes"}, {"n": "y"}, {"f": "t"})


class Outcome(NamedTuple):
    kind: str  # binary, counts or continuous
    event: str | None = None
    non_event: str | None = None


def learn_event(
    node: Node, frames: PartitionStore[Frame], event: str | None, states: TransformStates, must_vary: bool
) -> Outcome:
    """Determine the event and non-event labels of the outcome `node`. `event` overrides the conventional choice.

    Raises InputError if it has over two values, no recognized event, or one value while `must_vary` is set.
    """
    occurrences: dict[str, list[tuple[str, str]]] = frames.sum(partial(_find_distinct_values, node, states))
    labels = {key: min(locations)[0] for key, locations in sorted(occurrences.items())}
    name, label_list = quote_text(node.text), format_list(map(quote_text, labels.values()), 5)
    if len(labels) == 1 and not must_vary:
        ((key, label),) = labels.items()
        complements = {
            known_label: complement
            for pair in _EVENT_BY_NON_EVENT
            for item in pair.items()
            for known_label, complement in (item, item[::-1])
        }
        complement = event if event and event.casefold() != key else complements.get(key, f"not {label}")
        labels[complement.casefold()] = complement
    if len(labels) == 1:
        raise InputError(
            f"The outcome {name} is {label_list} in every row used, so there is nothing to model.", "constant"
        )
    if len(labels) > 2:
        unexpected = list(occurrences.values())[2][0]
        for negative, positive in (item for pair in _EVENT_BY_NON_EVENT for item in pair.items()):
            if {negative, positive} <= occurrences.keys():
                unexpected = next(
                    locations[0] for key, locations in occurrences.items() if key not in (negative, positive)
                )
        raise InputError(
            f"The outcome {name} has more than two values, among them {label_list} "
            f"({unexpected[1]} has {quote_text(unexpected[0])}). Make it binary, as in '({node.text} == ...) ~'; "
            "or pass <option:na> for a missing-value code, <option:trials> for counts, or <option:model=ols>.",
            "outcome",
        )
    if event is None:
        for negative, positive in (item for pair in _EVENT_BY_NON_EVENT for item in pair.items()):
            if labels.keys() == {negative, positive}:
                return Outcome("binary", labels[positive], labels[negative])
        raise InputError(
            f"The outcome {name} has the values {label_list}. Choose the event with <option:event>.", "event"
        )
    key = unicodedata.normalize("NFC", event.strip()).casefold()
    if key not in labels and key.removeprefix("-").replace(".", "", 1).isdecimal():
        key = format_number_label(float(key))
    if key not in labels:
        raise InputError(
            f"<option:event> {quote_text(event)} is not a value of {name}, which has {label_list}.", "event"
        )
    return Outcome("binary", labels.pop(key), *labels.values())


def _find_distinct_values(node: Node, states: TransformStates, frame: Frame) -> dict[str, list[tuple[str, str]]]:
    """The first few distinct values by casefolded label, each with its label and a location in the input."""
    value = _evaluate_outcome(node, frame, states)
    keys = value.values if isinstance(value, Numbers) else value.codes
    occurrences: dict[str, list[tuple[str, str]]] = {}
    is_unseen, row = np.ones(frame.row_count, bool), 0
    while frame.row_count and is_unseen[row] and len(occurrences) < 6:
        label = (
            format_label(value.kind, float(keys[row])) if isinstance(value, Numbers) else value.labels.texts[keys[row]]
        )
        occurrences.setdefault(str(label).casefold(), []).append((str(label), frame.batch.format_location(row)))
        is_unseen &= keys != keys[row]
        row = int(is_unseen.argmax())
    return occurrences


def _evaluate_outcome(node: Node, frame: Frame, states: TransformStates) -> Numbers | Categories:
    if isinstance(value := evaluate_expression(node, frame, states), Numbers):
        return require_finite(node, value if value.values.ndim == 1 else evaluate_numbers(node, frame, states), frame)
    if node.kind != "name" and (missing_mask := is_missing(value)).any():
        raise make_undefined_error(node, frame, int(missing_mask.argmax()))
    return value


def encode_binary_outcome(node: Node, outcome: Outcome, frame: Frame, states: TransformStates) -> FloatArray:
    value = _evaluate_outcome(node, frame, states)
    is_event, is_non_event = (_match_label(value, str(label)) for label in (outcome.event, outcome.non_event))
    if not (is_known := is_event | is_non_event).all():
        raise InputError(
            f"{frame.batch.format_location(int(is_known.argmin()))}: the outcome {quote_text(node.text)} is neither "
            f"{quote_text(outcome.event)} nor {quote_text(outcome.non_event)}, the model's outcome values.",
            "outcome",
        )
    is_coded = isinstance(value, Numbers) and (outcome.event, outcome.non_event) in (("1", "0"), ("true", "false"))
    return value[0] if is_coded else is_event.astype(float)


def _match_label(value: Numbers | Categories, label: str) -> BoolArray:
    if isinstance(value, Categories):
        return _match_casefolded(value.labels, label).take(value.codes)
    try:
        number = parse_label(value.kind, label)
    except ValueError:
        return np.zeros(len(value.values), bool)
    return np.asarray(value.values == number if number % 1 == 0 else np.isclose(value.values, number, 1e-14, 0))


@lru_cache(16)
def _match_casefolded(labels: Labels, label: str) -> BoolArray:
    return np.array([text is not None and text.casefold() == label.casefold() for text in labels.texts], bool)


def evaluate_nonnegative(node: Node, frame: Frame, role: str, require_integer: bool) -> FloatArray:
    values = require_finite(node, evaluate_numbers(node, frame), frame).values
    if (
        is_invalid := (values < 0)
        | (require_integer and values != np.rint(values))
        | (values > 2.0**53 if require_integer else False)
    ).any():
        row = int(is_invalid.argmax())
        hint = (
            " For survey weights, use <option:sampling_weights>."
            if role == "Frequency weights" and values[row] > 0
            else ""
        )
        raise InputError(
            f"{frame.batch.format_location(row)}: {quote_text(node.text)} is {format_number_label(values[row])}. "
            f"{role} must be {'whole numbers, ' if require_integer else ''}zero or more.{hint}",
            "weights",
        )
    return values


def evaluate_counts(
    successes: Node, failures: Node | None, trials: Node | None, frame: Frame
) -> tuple[FloatArray, FloatArray]:
    """Successes and trials, from either failures or trials."""
    events = evaluate_nonnegative(successes, frame, "Successes", True)
    if failures is not None:
        return events, events + evaluate_nonnegative(failures, frame, "Failures", True)
    assert trials is not None
    totals = evaluate_nonnegative(trials, frame, "Trials", True)
    if (exceeds_trials := events > totals).any():
        row = int(exceeds_trials.argmax())
        raise InputError(
            f"{frame.batch.format_location(row)}: {events[row]:,.0f} successes in {quote_text(successes.text)} "
            f"exceed the {totals[row]:,.0f} trials in {quote_text(trials.text)}. Correct the row.",
            "weights",
        )
    return events, totals
