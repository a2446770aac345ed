"""Notes and warnings that accompany a result."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct

from binfit.errors import format_flag, render_options


class Message(NamedTuple):
    """A note reports what was done to the data. A warning limits how the result can be used."""

    code: str
    template: str  # may name parameters, as an error's does
    is_warning: bool = False

    @property
    def text(self) -> str:
        """With flags in every interface, so that a saved result does not depend on which one wrote it."""
        return render_options(self.template, format_flag)

    @property
    def label(self) -> str:
        return "Warning" if self.is_warning else "Note"

    def with_prefix(self, prefix: str) -> Message:
        return self._replace(template=f"{prefix}: {self.template}")


class WarningRecord(Struct, frozen=True):
    code: str
    message: str


def make_warning(code: str, template: str) -> Message:
    return Message(code, template, is_warning=True)


def list_warnings(messages: Iterable[Message]) -> list[WarningRecord]:
    return [WarningRecord(message.code, message.text) for message in dict.fromkeys(messages) if message.is_warning]


def serialize_messages(messages: Iterable[Message]) -> dict[str, Any]:
    """The JSON keys: `notes` has the text of every message, and `warnings` has the warnings with their codes."""
    distinct = dict.fromkeys(messages)
    warnings = [{"code": warning.code, "message": warning.message} for warning in list_warnings(distinct)]
    return {"notes": [message.text for message in distinct], "warnings": warnings}
