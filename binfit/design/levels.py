"""A factor's levels: their order, and each row's level index."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat

import numpy as np

from binfit.arrays import IntArray
from binfit.design.frame import Categories
from binfit.errors import InputError, quote_text
from binfit.readers.columns import Labels

MISSING, UNSEEN = -1, -2


class Levels:
    """Distinct labels in order. Never mutated and hashed by identity, so threads can share cached lookups."""

    def __init__(self, labels: Iterable[str]) -> None:
        self.labels = tuple(labels)

    def __len__(self) -> int:
        return len(self.labels)

    def encode_categories(self, categories: Categories) -> IntArray:
        """Each row's level, or MISSING or UNSEEN."""
        return _build_lookup_table(self, categories.labels).take(categories.codes)


@lru_cache(256)
def _build_level_indices(levels: Levels) -> dict[str | None, int]:
    return dict(zip((None, *levels.labels), range(MISSING, len(levels))))


@lru_cache(256)
def _build_lookup_table(levels: Levels, labels: Labels) -> IntArray:
    dtype = np.int8 if len(levels) < 128 else np.int16 if len(levels) < 32_768 else np.int32
    return np.fromiter(map(_build_level_indices(levels).get, labels.texts, repeat(UNSEEN)), dtype, len(labels.texts))


def get_sort_key(labels: Labels, code: int) -> tuple[float, str, str]:
    """Numbers sort by value, declared levels in their order, and text alphabetically, ignoring case and accents."""
    text = labels.texts[code] or ""
    if labels.ordered or labels.values is not None:
        return float(code if labels.values is None else labels.values[code]), "", text
    unaccented = text if text.isascii() else "".join(filter(_is_base_character, unicodedata.normalize("NFD", text)))
    return labels.ranks[code] if labels.ranks else 0.0, unaccented.casefold(), text.swapcase()


def _is_base_character(character: str) -> bool:
    return not unicodedata.combining(character)


def check_case(name: str, labels: Sequence[str]) -> None:
    """Raise InputError if two `labels` of the column `name` differ only in letter case."""
    if len(set(map(str.casefold, labels))) == len(labels):
        return
    seen: dict[str, str] = {}
    for label in sorted(labels):
        if (variant := seen.setdefault(label.casefold(), label)) != label:
            raise InputError(
                f"Column {quote_text(name)} has the levels {quote_text(label)} and {quote_text(variant)}, which differ "
                f"only in letter case. Write lower({name}) to merge them, or factor({name}) to keep them apart.",
                "level_case",
                column=name,
            )
