"""Standard output and standard error: results, notes, refusals and progress. Always UTF-8, whatever the locale."""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
lazy import json
lazy import textwrap

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
lazy from rich.text import Text as Styled

from binfit.cli.options import Request
from binfit.errors import BinfitError, InputError
from binfit.messages import Message
from binfit.report.page import Text, printable

_PATIENCE = 0.7  # seconds before progress is shown


class ClosedPipeError(Exception):
    """The reader has gone, as `head` does."""


class _State:
    started = time.monotonic()
    has_written = False
    progress: Any = None


def reset() -> None:
    _State.started, _State.has_written = time.monotonic(), False


def threads(request: Request) -> int:
    """The CPUs that this job may use: its affinity, and any quota of its control group."""
    if request.threads:
        return int(request.threads)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max", encoding="ascii") as file:
        quota, period = map(int, file.read().split())
        count = min(count, -(-quota // period))
    return count


def is_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def has_merged_streams() -> bool:
    with suppress(OSError):
        return os.path.sameopenfile(1, 2)
    return False


def width() -> int:
    return max(40, os.get_terminal_size(sys.stdout.fileno()).columns or 80) if is_terminal() else 80


def write(data: bytes) -> None:
    if is_terminal():
        stop_progress()
    _State.has_written = True
    try:
        with open(1, "wb", closefd=False) as output:  # sys.stdout may be unbuffered, and would then write only a part
            output.write(data)
    except BrokenPipeError:
        raise ClosedPipeError from None
    except OSError as error:
        raise InputError(f"Cannot write to standard output: {error.strerror}.", "output") from error


def show(lines: Iterable[Text]) -> None:
    if not is_terminal() or os.environ.get("NO_COLOR"):
        write("".join(f"{line.words}\n" for line in lines).encode())
        return
    terminal = Console(soft_wrap=True)
    with terminal.capture() as captured:
        terminal.print(Styled("\n").join(Styled(*line) for line in lines))
    write(captured.get().encode())


def _say(label: str, message: str) -> None:
    stop_progress()
    lines = [printable(line) for line in f"{label}: {message}".split("\n")]
    if sys.stderr.isatty():
        columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        lines[0] = textwrap.fill(lines[0], columns, break_long_words=False, break_on_hyphens=False)
    aside("".join(f"{line}\n" for line in lines))


def aside(text: str) -> None:
    with suppress(OSError):
        sys.stderr.buffer.write(text.encode())
        sys.stderr.buffer.flush()


def print_messages(messages: Iterable[Message], is_quiet: bool) -> None:
    for message in dict.fromkeys(messages):
        if message.is_warning or not is_quiet:
            _say(message.label, printable(message.text))


def refuse(error: BinfitError, as_json: bool) -> None:
    _say("Error", str(error))
    if as_json and not _State.has_written:
        with suppress(BinfitError, ClosedPipeError):
            write(json.dumps({"error": {"kind": error.kind, "message": str(error), **error.details}}).encode() + b"\n")


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()


def shows_progress(request: Request) -> bool:
    return sys.stderr.isatty() and not request.quiet


def progress(stage: str, share: float | None) -> None:
    if time.monotonic() - _State.started < _PATIENCE:
        return
    if _State.progress is None:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        _State.progress = Progress(
            *columns,
            console=Console(stderr=True, emoji=False),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        _State.progress.add_task("", total=None)
        _State.progress.start()
    task = _State.progress.tasks[0]
    if (
        share is not None
        or task.total is None
        or stage not in ("Fitting", "Averaging")
        or task.description.startswith("Reading")
    ):
        task.description, task.total, task.completed = printable(stage), None if share is None else 1.0001, share or 0


def stop_progress() -> None:
    if _State.progress is not None:
        _State.progress.stop()
        _State.progress = None
