"""Where a result goes, and in which format. Paths are checked before any work starts."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import NamedTuple, Protocol

from binfit.api.output_files import check_output_path
from binfit.converters import to_items
from binfit.errors import UsageError, format_list
from binfit.messages import Message
from binfit.options import CommandOptions, PredictOptions
from binfit.report.page import Page
from binfit.report.terminal import render_lines
lazy from binfit.report import markup

FORMATS_BY_EXTENSION = {
    ".txt": "table",
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".md": "markdown",
    ".tex": "latex",
    ".parquet": "parquet",
}
PAGE_RENDERERS: dict[str, Callable[[Page], str]] = {
    "table": lambda page: "".join(f"{line.text}\n" for line in render_lines(page, 80, False)),
    "markdown": lambda page: markup.render_markdown(page),
    "latex": lambda page: markup.render_latex(page),
}
_FIGURE_EXTENSIONS = (".png", ".svg", ".pdf")


class Console(Protocol):
    """The standard streams. Only the command line has them."""

    is_terminal: bool
    width: int

    def write_stdout(self, content: bytes) -> None: ...

    def write_stderr(self, text: str) -> None: ...

    def show_page(self, page: Page, messages: Sequence[Message]) -> None: ...

    def print_messages(self, messages: Sequence[Message]) -> None: ...

    def report_progress(self, stage: str, fraction: float | None) -> None: ...


class OutputPlan(NamedTuple):
    format: str
    path: str | None  # None is standard output or, in Python, the return value alone
    is_directory: bool = False

    def choose_separator(self, input_separator: str = ",") -> str:
        """That of the input, unless the path's extension implies another."""
        if (name := (self.path or "").lower()).endswith(".tsv"):
            return "\t"
        return "," if (name.endswith(".csv") or self.is_directory) and input_separator != ";" else input_separator


def plan_path(
    path: str | None, requested_format: str | None, default_format: str, has_predictions: bool = False
) -> OutputPlan:
    """Raises UsageError if the extension of `path` and `requested_format` conflict, or give no format."""
    is_directory = bool(path and path.endswith(("/", os.sep)) and has_predictions)
    extension = os.path.splitext(path or "")[1].lower()
    implied = "csv" if is_directory else FORMATS_BY_EXTENSION.get(extension)
    if requested_format and implied not in (None, "table", requested_format):
        raise UsageError(f"{path} implies {implied}, but the format is {requested_format}. Change one.")
    if extension and not (implied or requested_format):
        raise UsageError(
            f"{path}: the format follows from the extension ({format_list(FORMATS_BY_EXTENSION)}), "
            "or from <option:format>."
        )
    if implied == "parquet" and not has_predictions:
        raise UsageError(f"Only predictions are written as Parquet. Name another file than {path}.")
    return OutputPlan(requested_format or implied or default_format, path, is_directory)


def plan_output(options: CommandOptions, console: Console | None) -> OutputPlan:
    """Raises InputError if an output cannot be written, or needs a package that is not installed."""
    path, is_predict = None if options.output == "-" else options.output, isinstance(options, PredictOptions)
    default_format = "csv" if is_predict and (path or not (console and console.is_terminal)) else "table"
    plan = plan_path(path, options.format, default_format, is_predict and "solve" not in options.features)
    if not (console or path) and options.features & {"format", "table", "output"}:
        raise UsageError(
            "<option:format> and <option:table> need a path in <option:output>. For text, use the result's render()."
        )
    if options.table and plan.format == "json":
        raise UsageError("<option:table> cannot be used with JSON, which holds every table.")
    if "save_groups" in options.features and plan.format != "json" and (console or path):
        raise UsageError("<option:save_groups> needs JSON output. Add <option:output=model.json>.")
    if options.plot:
        if not (options.plot.lower().endswith(_FIGURE_EXTENSIONS) or (options.plot == "-" and console)):
            raise UsageError(f"<option:plot> takes a .png, .svg or .pdf file{', or - for characters' * bool(console)}.")
        _require_module("plotext" if options.plot == "-" else "matplotlib", "plot", "plot")
    if options.scheduler:
        _require_module("distributed", "scheduler", "dask")
    inputs = [getattr(options, name, None) for name in ("data", "from_", "holdout")]
    items = (item for value in inputs for item in (to_items(value) if isinstance(value, list | tuple) else [value]))
    input_paths = [os.fsdecode(item) for item in items if isinstance(item, str | os.PathLike)]
    if input_paths.count("-") > 1:
        raise UsageError("Standard input can be read only once. Name a file for one of the two.")
    outputs = [
        name for name in (path, options.plot != "-" and options.plot, getattr(options, "draws_out", None)) if name
    ]
    if len({os.path.realpath(name) for name in outputs}) < len(outputs):
        raise UsageError("Two outputs have the same path. Give each its own.")
    for name in outputs:
        check_output_path(name, input_paths, plan.is_directory and name == path)
    return plan


def _require_module(module: str, option: str, extra: str) -> None:
    if find_spec(module) is None:
        raise UsageError(f"<option:{option}> needs {module}. Install it with: pip install 'binfit[{extra}]'")
