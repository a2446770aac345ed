"""The typer application. Everything that depends on typer's internals is here."""

import inspect
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from binfit import __version__
from binfit.cli.commands import COMMANDS, DATA_HELP, SUMMARY
from binfit.cli.flags import CONSOLE_OPTIONS, Command, Option
from binfit.errors import UsageError
from binfit.options import get_choices

type Handler = Callable[[Command, Mapping[str, Any]], None]


@contextmanager
def _buffer_stdout(write: Callable[[bytes], None]) -> Iterator[None]:
    """Route typer's own output through `write`, which turns write errors into exit statuses."""
    stream = io.TextIOWrapper(buffer := io.BytesIO(), encoding="utf-8", write_through=True)
    try:
        with redirect_stdout(stream):
            yield
    finally:
        if content := buffer.getvalue():
            write(content)


class _TextCommand(TyperCommand):
    """binfit validates the options, so a run skips typer's validation, which takes longer to load than a small fit."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        texts_by_name = self.make_parser(ctx).parse_args(list(args))[0]
        if ctx.resilient_parsing or texts_by_name.get("help") or not args:
            with _buffer_stdout(ctx.obj) if ctx.obj else nullcontext():
                return super().parse_args(ctx, args)
        ctx.params = texts_by_name
        return []

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups = {"Arguments": [("DATA...", DATA_HELP)]}
        for title, options in COMMANDS[str(self.name)].groups.items():
            groups[title] = [(option.usage, option.help) for option in options if not option.hidden]
        for title, rows in groups.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def _build_parameter(command: Command, option: Option) -> inspect.Parameter:
    choices = () if option.name in CONSOLE_OPTIONS else get_choices(command.name, option.name)

    def list_completions(incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete)]

    declaration = typer.Option(
        *option.flags.split(),
        metavar=option.metavar or None,
        help=option.help,
        hidden=option.hidden,
        autocompletion=list_completions if choices else None,
    )
    annotation = Annotated[list[str] | None, declaration] if option.metavar else Annotated[bool, declaration]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None if option.metavar else False, annotation=annotation
    )


def _build_callback(command: Command, handler: Handler) -> Callable[..., None]:
    def call_handler(**texts_by_name: Any) -> None:
        handler(command, texts_by_name)

    data = Annotated[list[str] | None, typer.Argument(metavar="DATA")]
    parameters = [inspect.Parameter("data", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=data)]
    parameters += [_build_parameter(command, option) for option in command.options]
    call_handler.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_handler.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_handler


def _handle_version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"binfit {__version__}")
        raise typer.Exit


def _build_application(selected: str | None, handler: Handler) -> typer.Typer:
    """With a `selected` command, that one alone: building the others would be a noticeable part of a small run."""
    settings = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(
        add_completion=not selected, rich_markup_mode=None, no_args_is_help=True, context_settings=settings
    )
    if not selected:
        app.callback(help=SUMMARY, invoke_without_command=True)(_handle_version)
    for command in [COMMANDS[selected]] if selected else COMMANDS.values():
        examples = "\n".join(f"  {line}" for line in command.examples)
        text = f"{command.summary} {command.description}\n\n\b\nExamples:\n{examples}"
        register = app.command(
            command.name, cls=_TextCommand, help=text, short_help=command.summary, no_args_is_help=True
        )
        register(_build_callback(command, handler))
    return app


def dispatch_arguments(arguments: Sequence[str], handler: Handler, write_stdout: Callable[[bytes], None]) -> int:
    """Parse `arguments` and call `handler`, or print help. Returns the exit status."""
    selected = arguments[0] if arguments and arguments[0] in COMMANDS else None
    name, requests = f"binfit {selected}" if selected else "binfit", []
    try:
        command = typer.main.get_command(_build_application(selected, lambda *request: requests.append(request)))
        with nullcontext() if selected else _buffer_stdout(write_stdout):
            status = command.main(list(arguments[bool(selected) :]), name, standalone_mode=False, obj=write_stdout)
    except typer.TyperException as error:
        if (message := error.format_message()).startswith("Usage:"):
            write_stdout(f"{message}\n".encode())
            return 2
        raise UsageError(f"{message}{'' if message.endswith(('.', '?')) else '.'} See {name} --help.") from None
    for request in requests:  # outside typer, which would turn a broken pipe into status 1
        handler(*request)
    return int(status or 0)
