"""One run of a command: its executor, its input and output, and the messages that it collects."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from binfit.analysis.plot_specs import Panel
from binfit.api.output import Console, plan_output
from binfit.api.output_files import OutputFiles, is_device
from binfit.api.results import Result
from binfit.design.sample import Sample
from binfit.errors import InputError, UsageError, format_count, format_list
from binfit.execution.blas import limit_blas_threads
from binfit.execution.executor import Executor
from binfit.execution.resources import get_cpu_count
from binfit.formula.parser import Node
from binfit.formula.terms import parse_expression
from binfit.messages import Message
from binfit.options import CommandOptions
from binfit.readers.dataframe_source import convert_to_dataframe
from binfit.readers.dataset import DataInput, Dataset
from binfit.readers.missing import validate_missing_rules
from binfit.readers.selection import ColumnSelection, ReadOptions
from binfit.readers.table import InputTable, read_table
lazy from binfit.execution.dask_backend import DaskExecutor
lazy from binfit.readers.distributed import read_table_on_workers
lazy from binfit.report import plots, text_plots


class Session:
    def __init__(self, options: CommandOptions, files: OutputFiles, console: Console | None) -> None:
        self.options, self.files, self.console = options, files, console
        self.output = plan_output(options, console)
        self.inputs = convert_inputs(options.data)
        self.read_options = ReadOptions(options.sep, options.decimal, options.encoding, options.na, options.quote, {})
        self.messages: list[Message] = []
        resources = options.threads or get_cpu_count(), options.memory, console.report_progress if console else None
        self.executor = DaskExecutor(options.scheduler, *resources) if options.scheduler else Executor(*resources)

    def parse_filter(self, columns: Collection[str] = ()) -> Node | None:
        return parse_expression(self.options.where, columns) if self.options.where else None

    def add_missing_rules(self, rules: Sequence[str]) -> None:
        """Also apply the `rules` with which a saved model was fitted."""
        self.read_options = self.read_options._replace(
            missing=tuple(dict.fromkeys([*rules, *self.read_options.missing]))
        )

    def open_dataset(
        self, inputs: Sequence[DataInput], selection: ColumnSelection, expressions: Sequence[Node] = ()
    ) -> Dataset:
        """If a column is missing, the error underlines its name in `expressions`."""
        try:
            dataset = Dataset(inputs, self.read_options, selection)
        except InputError as error:
            nodes = (node for expression in expressions for node in expression.iter_nodes() if node.kind == "name")
            node = next((node for node in nodes if node.value == error.details.get("column")), None)
            if error.kind == "unknown_column" and node and node.source != node.value:
                error.template = node.make_error(error.template).template
            raise
        validate_missing_rules(self.options.na, dataset.first_source.layout.header, dataset.first_source.layout.name)
        return dataset

    def read_table(self, dataset: Dataset) -> InputTable:
        if self.options.scheduler and isinstance(self.executor, DaskExecutor):
            return read_table_on_workers(dataset, self.executor)
        return read_table(dataset, self.executor)

    def check_missing_limit(self, count: int, total: int, problem: str) -> None:
        if (limit := self.options.max_missing) and count > limit.value * (total if limit.is_fraction else 1) + 1e-9:
            allowed = f"{limit.value * 100:g}%" if limit.is_fraction else format_count(limit.value, "row")
            message = (
                f"{count:,} of {format_count(total, 'row')} ({count / total:.2%}) {problem}, "
                f"and <option:max_missing> allows {allowed}."
            )
            raise InputError(message, "max_missing", rows=count)

    def report_dropped_rows(self, sample: Sample) -> None:
        if not (dropped := sample.dropped).incomplete:
            return
        columns = format_list(f"{name} ({count:,})" for name, count in dropped.missing.items())
        self.check_missing_limit(
            dropped.incomplete, dropped.incomplete + dropped.weightless + sample.row_count, f"lack a value of {columns}"
        )
        text = f"Dropped {format_count(dropped.incomplete, 'row')} with a missing value: {columns}."
        names = [name for name in dropped.missing if name in sample.schema and sample.schema[name].has_missing_text]
        if names and not self.read_options.missing:
            text += f" If NA is a level of {format_list(names)}, pass <option:na={names[0]}=> to keep it."
        self.messages.append(Message("dropped_rows", text))

    @property
    def shows_table(self) -> bool:
        """A terminal shows the table also when the result goes to a file."""
        if self.console is None or self.output.path is None:
            return self.console is not None and self.output.format == "table"
        return self.console.is_terminal and not is_device(self.output.path)

    def draw_plot(self, build_panels: Callable[[], Sequence[Panel]]) -> str:
        """Write the plot's file, or return the plot as text."""
        if self.options.plot == "-" and self.console:
            return text_plots.render_text_plot(build_panels()[0], min(self.console.width, 120))
        if self.options.plot:
            self.files.write_file(
                self.options.plot, plots.render_figure(build_panels(), self.options.plot[-3:].lower())
            )
        return ""

    def finish_output(self, text_plot: str, messages: Sequence[Message]) -> None:
        if self.console is None:
            return
        if text_plot and (self.output.path or self.output.format == "table"):
            self.console.write_stdout(f"\n{text_plot}".encode())
        elif text_plot:  # standard output holds data
            self.console.write_stderr(text_plot)
        self.console.print_messages(messages)

    def write_result[R: Result](
        self, result: R, build_panels: Callable[[], Sequence[Panel]] = list, extra_files: Mapping[str, bytes] = {}
    ) -> R:
        output, table, content = self.output, self.options.table, b""
        if output.path or (self.console and output.format != "table"):
            content = result.render(output.format, table, output.choose_separator()).encode(errors="replace")
        page = result.to_page(None if output.format == "csv" else table) if self.shows_table else None
        text_plot = self.draw_plot(build_panels)
        for path, file_content in {**extra_files, **({output.path: content} if output.path else {})}.items():
            self.files.write_file(path, file_content)
        if self.console and content and not output.path:
            self.console.write_stdout(content)
        self.files.commit_files()
        if self.console and page:
            self.console.show_page(page, result.messages)
        self.finish_output(text_plot, result.messages)
        return result


@contextmanager
def open_session(
    options: CommandOptions, files: OutputFiles | None = None, console: Console | None = None
) -> Iterator[Session]:
    """Scopes the settings that a run needs, and removes its temporary files if it fails."""
    files = files or OutputFiles()
    try:
        session = Session(options, files, console)
        with closing(session.executor), limit_blas_threads(), np.errstate(all="ignore"):
            yield session
    except MemoryError:
        raise InputError("Out of memory. Pass a lower <option:memory>, or use fewer rows.", "memory") from None
    finally:
        files.discard_files()


def convert_inputs(data: Any) -> list[DataInput]:
    """`data` is a path, a table in memory, or a list of them."""
    items = [] if data is None else data if isinstance(data, list | tuple) else [data]
    if data is not None and not items:
        raise UsageError("<option:data> is an empty list. Name a file.")
    return [os.fsdecode(item) if isinstance(item, str | os.PathLike) else convert_to_dataframe(item) for item in items]
