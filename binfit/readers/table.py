"""Read a dataset once, into a partition store or as a stream."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np
import polars as pl

from binfit.errors import InputError
from binfit.execution.executor import Executor
from binfit.execution.store import CachedLoader, PartitionStore
from binfit.readers.batch import RowBatch, assign_row_indices
from binfit.readers.cells import CellError
from binfit.readers.columns import Column, Schema, infer_column_type
from binfit.readers.csv_scanner import CsvRows
from binfit.readers.dataset import Dataset, ParsePlan
from binfit.readers.source import Layout, RawChunk
lazy from binfit.execution.spill import SpillFile

type _BatchMapper = Callable[[Callable[[RowBatch], dict[int, str]]], Iterable[dict[int, str]]]

_NUMBER_COLUMN = Column("number")
_MAX_LOCATED_LABELS = 200_000


class InputTable(NamedTuple):
    batches: PartitionStore[RowBatch]
    schema: Schema
    header: tuple[str, ...]  # the columns read, in input order


def read_table(dataset: Dataset, executor: Executor) -> InputTable:
    parser = dataset.plan.create_parser()

    def iter_loaders() -> Iterator[Callable[[], RowBatch]]:
        spill_file = None
        batches = executor.map(lambda task: task[0].parse_chunk(task[1], parser)[0], _iter_chunks(dataset, executor))
        for batch in assign_row_indices(batches):
            if spill_file is None and not executor.try_reserve(batch):
                spill_file = SpillFile()
            if batch.row_count:
                yield spill_file.store_item(batch) if spill_file else CachedLoader(batch)

    store = PartitionStore(executor, iter_loaders())
    return build_table(dataset, store, {name: parser.get_labels(name) for name in dataset.plan.labelled})


def _iter_chunks(dataset: Dataset, executor: Executor, every_column: bool = False) -> Iterator[tuple[Layout, RawChunk]]:
    for source in dataset:
        for chunk in source.iter_chunks(every_column):
            executor.report_progress(f"Reading {source.layout.name}", source.get_progress())
            yield source.layout, chunk


def build_table(dataset: Dataset, batches: PartitionStore[RowBatch], labels: Mapping[str, pl.Series]) -> InputTable:
    layout = dataset.first_source.layout
    if not len(batches):
        raise InputError(f"{layout.name} has a header but no rows.", "no_rows")
    schema = dict.fromkeys(dataset.plan.numeric, _NUMBER_COLUMN)
    for name, raw_labels in labels.items():
        schema[name] = _infer_column(dataset.plan, layout, name, raw_labels, batches.map)
    return InputTable(batches, schema, tuple(sorted(layout.column_indices, key=layout.column_indices.__getitem__)))


def _infer_column(plan: ParsePlan, layout: Layout, name: str, labels: pl.Series, map_batches: _BatchMapper) -> Column:
    """As `infer_column_type`, but an invalid cell raises InputError with its location."""

    def infer_type(cells: pl.Series) -> Column:
        return infer_column_type(name, cells, plan.selection, plan.missing[name], layout.dialect)

    try:
        return infer_type(labels)
    except CellError as error:
        original_error = error
    # Codes depend on thread scheduling. A retry in input order reports the first invalid cell, deterministically.
    locations: dict[int, str] = {}
    for batch_locations in map_batches(partial(_locate_first_occurrences, name)):
        locations |= {code: location for code, location in batch_locations.items() if code not in locations}
        if len(locations) > _MAX_LOCATED_LABELS:
            break
    try:
        infer_type(labels.gather(list(locations)))
    except CellError as error:
        raise error.to_input_error(list(locations.values())[error.index], name) from None
    raise original_error.to_input_error(locations.get(original_error.index, layout.name), name)


def _locate_first_occurrences(name: str, batch: RowBatch) -> dict[int, str]:
    rows = np.sort(np.unique(batch.codes[name], return_index=True)[1])
    return {int(batch.codes[name][row]): batch.format_location(row) for row in rows.tolist()}


class StreamedBatch(NamedTuple):
    batch: RowBatch
    schema: Schema
    layout: Layout
    raw: CsvRows | pl.DataFrame


def stream_batches[R](dataset: Dataset, executor: Executor, function: Callable[[StreamedBatch], R]) -> Iterator[R]:
    """`function` of each batch, in order. Nothing is retained between batches, not even the labels."""

    def process_chunk(task: tuple[tuple[Layout, RawChunk], tuple[Future[int], Future[int]]]) -> R:
        # A chunk's first row index is known once the previous chunk is parsed. Tasks start in order, so the wait ends.
        (layout, chunk), (first_index, next_index) = task
        try:
            streamed = parse_chunk(dataset.plan, layout, chunk)
            next_index.set_result(first_index.result() + streamed.batch.row_count)
        except BaseException as error:
            next_index.set_exception(error)
            raise
        return function(streamed._replace(batch=streamed.batch.with_first_index(first_index.result())))

    def iter_boundaries() -> Iterator[Future[int]]:
        start = Future[int]()
        start.set_result(0)
        yield start
        yield from (Future() for _ in repeat(None))

    chunks = _iter_chunks(dataset, executor, every_column=True)
    return executor.map(process_chunk, zip(chunks, pairwise(iter_boundaries())))


def parse_chunk(plan: ParsePlan, layout: Layout, chunk: RawChunk) -> StreamedBatch:
    """Parse one chunk in isolation: its labels and row indices are local to it."""
    parser = plan.create_parser()
    batch, raw = layout.parse_chunk(chunk, parser)
    schema = dict.fromkeys(plan.numeric, _NUMBER_COLUMN)
    for name in plan.labelled:
        schema[name] = _infer_column(plan, layout, name, parser.get_labels(name), lambda locate: [locate(batch)])
    return StreamedBatch(batch.with_first_index(0), schema, layout, raw)
