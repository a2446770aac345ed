"""Upgrade a saved model's JSON from one format version to the next."""

from collections.abc import Iterator
from typing import Any

from binfit.data.missing import DEFAULT_MISSING
from binfit.formula.syntax import ABBREVIATIONS
from binfit.formula.terms import parse_formula

# Version 1 saved its warnings among the notes, with no codes.
_WARNING_PHRASES = {
    "The instruments are weak": "weak_instruments",
    "clustered errors tend to be too small": "few_clusters",
    "two-way covariance is not positive definite": "indefinite_covariance",
    "vary more than a binomial allows": "overdispersion",
    "with a leverage of 1": "single_cluster",
    "The data are separated": "separation",
    "The prior and the data conflict": "prior_conflict",
}


def migrate_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """Raises ValueError if `document` does not have the structure of version 1."""
    try:
        warnings = [
            {"code": code, "message": note}
            for note in document.get("notes", ())
            for phrase, code in _WARNING_PHRASES.items()
            if phrase in note
        ]
        if document["settings"]["cluster"]:
            text = (
                "This model has format version 1, which does not record whether one cluster determines an estimate. "
                "If one does, its standard error is too small. Fit the model again."
            )
            warnings.append({"code": "unchecked_clusters", "message": text})
        # In version 1, T and F always named columns.
        state = {**document["state"], "shadowed": list(ABBREVIATIONS), "warnings": warnings}
        settings = {**document["settings"], "na": list(_iter_missing_rules(document))}
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"unexpected structure: {error}") from None
    return {**document, "format_version": 2, "state": state, "settings": settings}


def _iter_missing_rules(document: dict[str, Any]) -> Iterator[str]:
    """Version 1 did not save --na. A level that is now missing by default, such as NA or .a, stays a level."""
    state = document["state"]
    levels = {name: set(variable["levels"] or ()) for name, variable in state["variables"].items()}
    for nodes, factor in zip(
        parse_formula(document["formula"], (), ABBREVIATIONS, is_saved=True).absorbed, state["absorbed"]
    ):
        for node, labels in zip(nodes, factor["levels"]):
            for name in node.names():
                levels[name].update(labels)
    for name, labels in levels.items():
        if labels.intersection(DEFAULT_MISSING):
            yield from (f"{name}={text}" for text in ("", *DEFAULT_MISSING) if text not in labels)
