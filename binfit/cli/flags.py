"""A flag is declared once, for parsing, help, completion and the man page. `binfit.options` validates its value."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from binfit.errors import UsageError
from binfit.options import CommandOptions, build_options

_MAY_BE_BLANK = ("na", "sep", "keep", "prefix")
CONSOLE_OPTIONS = ("json", "quiet")  # they have no keyword in Python


class Option(NamedTuple):
    flags: str  # such as "-m --model"
    metavar: str  # empty for a switch
    help: str
    repeats: bool = False
    is_list: bool = False  # its values are joined by commas
    hidden: bool = False

    @property
    def flag(self) -> str:
        return self.flags.split()[-1]

    @property
    def name(self) -> str:
        return "from_" if self.flag == "--from" else self.flag[2:].replace("-", "_")

    @property
    def usage(self) -> str:
        return f"{', '.join(self.flags.split())} {self.metavar}".strip()

    def parse_texts(self, texts: Any) -> Any:
        """`texts` has one entry for each use of the flag."""
        if not (self.metavar and texts):
            return texts or None
        if len(texts) > 1 and not self.repeats:
            raise UsageError(f"{self.flag} is given {len(texts)} times. Give it once.")
        if any(
            re.fullmatch(r"--[a-z][-a-z]*", text) or not (text.strip() or self.name in _MAY_BE_BLANK) for text in texts
        ):
            raise UsageError(f"{self.flag} needs a value: {self.flag} {self.metavar}.")
        if self.is_list:  # commas within parentheses or backticks do not separate
            items = [item.strip() for item in re.findall(r"(?:`[^`]*`|\([^()]*\)|[^,])+", texts[0])]
            return items[0] if len(items) == 1 else items
        return texts if self.repeats else texts[0]


class Command(NamedTuple):
    options_type: type[CommandOptions]
    summary: str
    description: str
    examples: Sequence[str]
    groups: Mapping[str, Sequence[Option]]

    @property
    def name(self) -> str:
        return self.options_type.command

    @property
    def options(self) -> list[Option]:
        return [option for group in self.groups.values() for option in group]

    def parse_options(self, texts_by_name: Mapping[str, Any]) -> CommandOptions:
        values = {option.name: option.parse_texts(texts_by_name.get(option.name)) for option in self.options}
        if values["json"]:
            if values["format"] not in (None, "json"):
                raise UsageError(f"--json cannot be used with --format {values['format']}.")
            values["format"] = "json"
        values["data"] = list(texts_by_name.get("data") or ()) or None
        return build_options(
            self.options_type, {name: value for name, value in values.items() if name not in CONSOLE_OPTIONS}
        )
