"""Which columns to read, and with which options."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

type Fingerprint = tuple[int, int]  # a file's size and modification time


class ReadOptions(NamedTuple):
    """Overrides of what is otherwise inferred from the input."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()  # rules such as "-99" or "age=-99"
    quote: str | None = None  # "double" or "none"
    # By absolute path, the versions of each file that this run accepts. The first read records one.
    fingerprints: dict[str, set[Fingerprint]] | None = None
    copies: Mapping[str, int] = {}  # by path, the descriptor of a temporary copy of a pipe that is read twice


class ColumnSelection(NamedTuple):
    """The columns to read, named as the user spelled them."""

    names: tuple[str, ...]
    labelled: frozenset[str] = frozenset()  # kept as text, even if they hold numbers
    lenient: frozenset[str] = frozenset()  # used only as labels, so they may mix numbers and text
    kinds: Mapping[str, str] = {}  # what a saved model expects
    optional: tuple[str, ...] = ()  # read if the input has them
    compared: frozenset[str] = frozenset()  # compared with another column, so long integers must stay exact
    includes_remaining: bool = False  # also read every other named column

    factors: Mapping[str, Sequence[str]] = {}  # categorical by type, with their level order if it is declared
