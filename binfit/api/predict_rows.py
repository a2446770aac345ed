"""Predictions for the input's rows. They are streamed, so memory does not grow with a file that is written."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial, reduce
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl

from binfit.analysis.predictions import PredictionCounts, Predictor
from binfit.api.output import PAGE_RENDERERS, Console
from binfit.api.output_files import translate_write_errors
from binfit.api.results import Predictions, attach_messages
from binfit.api.session import Session
from binfit.design.frame import Frame
from binfit.design.sample import ColumnRoles, evaluate_filter, select_columns
from binfit.errors import InputError, UsageError, format_count, format_list, quote_text
from binfit.execution.store import add_results
from binfit.formula.parser import Node
from binfit.messages import Message, make_warning, serialize_messages
from binfit.options import PredictOptions
from binfit.readers.dataset import Dataset, ParsePlan
from binfit.readers.header import locate_columns
from binfit.readers.selection import ColumnSelection
from binfit.readers.source import Layout, RawChunk
from binfit.readers.table import StreamedBatch, parse_chunk, stream_batches
from binfit.report.exports import to_json
from binfit.report.page import Text, append_messages
from binfit.report.prediction_writer import (
    PredictionWriter,
    build_rows_page,
    concatenate_frames,
    write_json,
    write_parquet,
)
lazy from binfit.execution.dask_backend import DaskExecutor
lazy from binfit.readers.distributed import split_dataset

_PREVIEW_ROWS = 30
_MAX_PAGE_ROWS = 20_000


class _Scorer(NamedTuple):
    predictor: Predictor
    where: Node | None
    writer: PredictionWriter

    def score_batch(self, streamed: StreamedBatch) -> tuple[Any, PredictionCounts, Callable[[], Any]]:
        """The encoded rows, their counts, and a function that gives the rows as a DataFrame."""
        frame = Frame(streamed.batch, streamed.schema)
        is_selected, undecided = evaluate_filter(self.where, frame) if self.where else (None, {})
        try:
            columns, counts = self.predictor.predict_frame(
                frame if is_selected is None else frame.take_rows(is_selected)
            )
        except InputError as error:
            if error.kind in ("unseen_level", "not_finite"):
                error.add_context(suffix=" <option:unseen=missing> leaves such rows empty.")
            raise
        counts = counts._replace(
            undecided_count=int(np.count_nonzero(np.logical_or.reduce(list(undecided.values())))),
            undecided_by_column={name: int(mask.sum()) for name, mask in undecided.items()},
        )
        to_frame = partial(self.writer._replace(format="table").encode_batch, streamed, is_selected, columns)
        return self.writer.encode_batch(streamed, is_selected, columns), counts, to_frame


def format_title(predictor: Predictor) -> str:
    scale = {"link": f"{predictor.model.name} index of ", "odds": "odds of "}.get(predictor.scale, "")
    return f"Predicted {scale}{predictor.model.subject}"


def get_added_names(options: PredictOptions, predictor: Predictor, input_names: Iterable[str]) -> list[str]:
    names = [options.prefix + name for name in predictor.names]
    if conflicts := sorted(set(names).intersection(input_names)):
        raise UsageError(
            f"The input already has a column {format_list(map(quote_text, conflicts))}. "
            "Rename the new ones, as in <option:prefix=new_>."
        )
    return names


def _open_input(session: Session, options: PredictOptions, predictor: Predictor) -> tuple[Dataset, _Scorer]:
    formula, output = predictor.model.spec.formula, session.output
    expressions = [*formula.predictors, *(formula.outcomes if predictor.roles else ())]
    absorbed, kinds = (
        [node for factor in formula.absorbed for node in factor],
        {} if options.coefficients else predictor.model.spec.kinds,
    )

    def select_input_columns(where: Node | None) -> ColumnSelection:
        return select_columns(expressions, (predictor.roles or ColumnRoles())._replace(where=where), absorbed)._replace(
            kinds=kinds
        )

    dataset = session.open_dataset(session.inputs, select_input_columns(session.parse_filter()))
    dataset.select_columns(select_input_columns(where := session.parse_filter(dataset.first_source.layout.header)))
    layout = dataset.first_source.layout
    separator, indices = output.choose_separator(layout.dialect.separator), list(range(len(layout.header)))
    header = dataset.raw_header if options.keep is None and separator == layout.dialect.separator else None
    if options.keep is not None:
        kept = ColumnSelection(tuple(name.strip("`") for name in options.keep))
        indices = list(locate_columns(layout.header, kept, layout.name).values())
    names = get_added_names(options, predictor, (layout.header[index] for index in indices))
    output_format = output.format if session.console or output.path else "parquet"  # typed frames, to be returned
    return dataset, _Scorer(
        predictor, where, PredictionWriter(layout, indices, header, names, output_format, separator)
    )


def predict_rows(
    session: Session, options: PredictOptions, predictor: Predictor, messages: list[Message]
) -> Predictions:
    """The result has no rows if they were written to an output."""
    dataset, scorer = _open_input(session, options, predictor)
    total, previews, frame = PredictionCounts(), list[pl.DataFrame](), pl.DataFrame()

    def check_counts() -> None:
        if not total.row_count:
            problem = "no rows that pass <option:where>" if scorer.where else "a header but no rows"
            raise InputError(f"{scorer.writer.layout.name} has {problem}.", "no_rows")
        session.check_missing_limit(
            total.empty_count + total.undecided_count, total.row_count + total.undecided_count, "have no prediction"
        )

    def iter_chunks() -> Iterator[Any]:
        """Delayed by one chunk, so that a small file writes nothing unless all of it is valid."""
        nonlocal total
        previous = None
        for chunk, counts, to_frame in stream_batches(dataset, session.executor, scorer.score_batch):
            if session.shows_table and sum(map(len, previews)) < _PREVIEW_ROWS:
                previews.append(to_frame().head(_PREVIEW_ROWS))
            total = _add_counts(total, counts)
            yield from () if previous is None else [previous]
            previous = chunk
        check_counts()
        yield previous

    def get_messages() -> list[Message]:
        return messages + describe_counts(predictor, total)

    def get_preview() -> tuple[pl.DataFrame, int]:
        return pl.concat(previews, how="vertical_relaxed").head(_PREVIEW_ROWS), total.row_count

    if session.output.is_directory:
        total = _write_directory(session, dataset, scorer)
        check_counts()
        session.files.commit_files()
    elif session.console or session.output.path:
        header = scorer.writer.encode_header() if session.output.format == "csv" else b""
        write_predictions(
            session,
            predictor,
            iter_chunks(),
            get_messages,
            get_preview,
            header,
            scorer.writer.find_column_types(dataset),
        )
    else:
        frame = concatenate_frames(list(iter_chunks()), scorer.writer.find_column_types(dataset))
    session.finish_output("", get_messages())
    return attach_messages(frame, get_messages())


def _add_counts(left: PredictionCounts, right: PredictionCounts) -> PredictionCounts:
    return PredictionCounts(*add_results(tuple(left), tuple(right)))


class _ConsoleFile(io.RawIOBase):
    def __init__(self, console: Console) -> None:
        self._console = console

    def write(self, content: Any) -> int:
        self._console.write_stdout(content)
        return len(content)


def write_predictions(
    session: Session,
    predictor: Predictor,
    chunks: Iterator[Any],
    get_messages: Callable[[], list[Message]],
    get_preview: Callable[[], tuple[pl.DataFrame, int]],
    header: bytes = b"",
    column_types: Mapping[str, pl.DataType] = {},
) -> None:
    """Write the encoded `chunks`. A terminal shows `get_preview`: the first rows, and the count of all."""
    output, console, model = session.output, session.console, predictor.model
    has_preview = bool(console and console.is_terminal and session.shows_table)
    chunks = chain([next(chunks)], chunks)  # so that an error in the first rows creates no file
    destination: Any = (
        session.files.open_file(output.path) if output.path else nullcontext(console and _ConsoleFile(console))
    )
    file: IO[bytes]
    with destination as file:
        if output.format == "csv":
            file.writelines(chain([header], chunks))
        elif output.format == "json":
            preamble = {
                "model": model.name,
                "outcome": model.subject,
                "scale": predictor.scale,
                "level": predictor.level,
            }
            write_json(file, to_json(preamble), chunks, lambda: serialize_messages(get_messages()))
        elif output.format == "parquet":
            write_parquet(file, chunks, column_types, lambda: serialize_messages(get_messages()))
        elif has_preview and not output.path:
            for _ in chunks:  # every row is checked and counted, though few are shown
                pass
        else:
            page = build_rows_page(format_title(predictor), _collect_page_rows(chunks), len(predictor.names))
            file.write(PAGE_RENDERERS[output.format](append_messages(page, get_messages())).encode(errors="replace"))
    session.files.commit_files()
    if console and has_preview:
        frame, row_count = get_preview()
        page = build_rows_page(format_title(predictor), frame, len(predictor.names))
        if row_count > frame.height and not output.path:
            page.append(
                Text(f"The first {frame.height} of {row_count:,} rows. For all, write to a file or a pipe.", "dim")
            )
        console.show_page(page, ())


def _collect_page_rows(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    collected = []
    for frame in frames:
        collected.append(frame)
        if sum(map(len, collected)) > _MAX_PAGE_ROWS:
            raise InputError(
                f"A table, Markdown or LaTeX holds at most {_MAX_PAGE_ROWS:,} rows. Write CSV, or use <option:where>.",
                "limit",
            )
    return pl.concat(collected, how="vertical_relaxed")


def describe_counts(predictor: Predictor, counts: PredictionCounts) -> list[Message]:
    messages = []
    if counts.undecided_count:
        columns = format_list(f"{name} ({count:,})" for name, count in counts.undecided_by_column.items())
        text = f"<option:where> dropped {format_count(counts.undecided_count, 'row')} with a missing value: {columns}."
        messages.append(Message("dropped_rows", text))
    if counts.empty_count:  # a warning, since a script must not take empty cells for predictions
        causes = format_list(f"{count:,} with {cause}" for cause, count in counts.empty_by_cause.items())
        messages.append(
            make_warning("no_prediction", f"No prediction for {format_count(counts.empty_count, 'row')}: {causes}.")
        )
    if counts.without_error_count:
        messages.append(
            predictor.model.make_single_cluster_warning(format_count(counts.without_error_count, "prediction"))
        )
    if counts.below_zero or counts.above_one:
        text = (
            f"Predictions outside [0, 1] are not clipped: "
            f"{counts.below_zero:,} below 0 and {counts.above_one:,} above 1."
        )
        messages.append(Message("outside_unit_interval", text))
    return messages


def _write_directory(session: Session, dataset: Dataset, scorer: _Scorer) -> PredictionCounts:
    """One file for each partition on a cluster, and otherwise for each input."""
    executor, write_part = (
        session.executor,
        partial(_write_part, session.files.create_directory(str(session.output.path)), dataset.plan, scorer),
    )
    if session.options.scheduler and isinstance(executor, DaskExecutor):
        partitions = enumerate(split_dataset(dataset, executor))
        counts = executor.map_on_workers(lambda pair: write_part(pair[0], pair[1].iter_chunks(True)), partitions)
    else:
        counts = (
            write_part(index, ((source.layout, chunk) for chunk in source.iter_chunks(True)), executor.map)
            for index, source in enumerate(dataset)
        )
    return reduce(_add_counts, counts, PredictionCounts())


def _write_part(
    directory: str,
    plan: ParsePlan,
    scorer: _Scorer,
    index: int,
    chunks: Iterable[tuple[Layout, RawChunk]],
    map_function: Callable[..., Iterable[Any]] = map,
) -> PredictionCounts:
    path, total = os.path.join(directory, f"part-{index:05d}.csv"), PredictionCounts()
    with translate_write_errors(path), open(path, "wb") as file:
        file.write(scorer.writer.encode_header())
        for content, counts in map_function(lambda task: scorer.score_batch(parse_chunk(plan, *task))[:2], chunks):
            file.write(content)
            total = _add_counts(total, counts)
        file.flush()
        os.fsync(file.fileno())
    return total
