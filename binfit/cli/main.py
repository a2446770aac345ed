"""The entry point: parse the arguments, call the API, and turn errors into exit statuses."""

import gc
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any, NoReturn
lazy import logging

from binfit.api.output_files import OutputFiles
from binfit.cli.application import dispatch_arguments
from binfit.cli.console import StandardStreams
from binfit.cli.flags import Command
from binfit.cli.process import configure_libraries, install_signal_handlers
from binfit.errors import BinfitError
from binfit.execution.resources import get_cpu_count
lazy from binfit.api.session import open_session

_BROKEN_PIPE_STATUS = 141


def _run_command(
    files: OutputFiles, streams: StandardStreams, command: Command, texts_by_name: Mapping[str, Any]
) -> None:
    options, streams.is_quiet = command.parse_options(texts_by_name), bool(texts_by_name.get("quiet"))
    configure_libraries(options.threads or get_cpu_count())
    if options.scheduler:
        logging.disable(logging.CRITICAL)
    gc.disable()  # imports create no garbage
    run_command = getattr(import_module(f"binfit.api.{command.name}"), f"run_{command.name}")
    gc.freeze()
    gc.enable()
    with open_session(options, files, streams) as session:
        run_command(session, options)


def run(arguments: Sequence[str], files: OutputFiles | None = None, streams: StandardStreams | None = None) -> int:
    """Run a command line in this process, and return its exit status."""
    streams = streams or StandardStreams()
    try:
        return dispatch_arguments(
            arguments, partial(_run_command, files or OutputFiles(), streams), streams.write_stdout
        )
    except BinfitError as error:
        streams.print_error(error, _is_json_requested(arguments))
        return error.status
    except BrokenPipeError:  # the reader has exited, as `head` does
        return _BROKEN_PIPE_STATUS
    finally:
        streams.stop_progress()


def _is_json_requested(arguments: Sequence[str]) -> bool:
    return "--json" in arguments or "--format=json" in arguments or ("--format", "json") in pairwise(arguments)


def main() -> NoReturn:
    files, streams = OutputFiles(), StandardStreams()

    def clean_up() -> None:
        files.lock.acquire()
        files.discard_files()
        streams.stop_progress()

    install_signal_handlers(clean_up)
    try:
        status = run(sys.argv[1:], files, streams)
    except Exception as error:
        if os.environ.get("BINFIT_TRACEBACK"):
            raise
        message = f"Internal error in binfit ({error!r}). Please report it; BINFIT_TRACEBACK=1 shows where."
        streams.print_error(BinfitError(message, "internal"), _is_json_requested(sys.argv))
        status = 1
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # freeing every array and joining every thread would only add time
