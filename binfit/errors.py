"""Error types, and the formatting that their messages share.

A message names a parameter as `<option:name>` or `<option:name=value>`. Each interface spells that in its own way:
`se="robust"` in Python, and `--se robust` on the command line.
"""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any
lazy from difflib import get_close_matches

type OptionFormatter = Callable[[str, str | None], str]

_OPTION = re.compile(r"<option:(\w+)(?:=([^<>]*))?>")


def format_keyword(name: str, value: str | None) -> str:
    if value is None:
        return f"`{name}`"
    return f"{name}={value}" if re.fullmatch(r"-?\d+(\.\d+)?", value) else f'{name}="{value}"'


def format_flag(name: str, value: str | None) -> str:
    flag = "DATA" if name == "data" else f"--{name.rstrip('_').replace('_', '-')}"
    return flag if value is None else f"{flag} {shlex.quote(value)}"


def render_options(template: str, format_option: OptionFormatter) -> str:
    return _OPTION.sub(lambda match: format_option(match[1], match[2]), template)


class BinfitError(Exception):
    """An error that says what is wrong, where, and what to do. `kind` is its code, and `details` are for programs."""

    status = 2

    def __init__(self, template: str, kind: str = "input", **details: Any) -> None:
        super().__init__(template)
        self.template = template
        self.kind = kind
        self.details = details

    def __str__(self) -> str:
        return render_options(self.template, format_keyword)

    def add_context(self, prefix: str = "", suffix: str = "") -> None:
        self.template = f"{prefix}{self.template}{suffix}"


class InputError(BinfitError):
    """The options, the formula or the data are invalid."""


class UsageError(InputError):
    """The options are invalid."""

    def __init__(self, template: str, kind: str = "usage") -> None:
        super().__init__(template, kind)


class EstimationError(BinfitError):
    """No valid estimate exists."""

    status = 3


def format_list(items: Iterable[object], max_items: int = 8, conjunction: str = "and") -> str:
    """'a, b and c', truncated after `max_items` items."""
    texts = [str(item) for item in items]
    if len(texts) > max_items:
        texts = [*texts[:max_items], f"{len(texts) - max_items:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def quote_text(value: object) -> str:
    """A user's text, truncated for a message."""
    text = str(value).replace("\n", "\\n")
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"


def format_count(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def suggest_choice(text: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `text`, or else lists the choices."""
    folded = {choice.casefold(): choice for choice in choices if choice}
    if nearest := get_close_matches(text.casefold()[:200], folded, n=1):
        return f"Did you mean {quote_text(folded[nearest[0]])}?"
    return f"The choices are {format_list(map(quote_text, folded.values()), 12)}." if folded else ""
