"""Read files on a Dask cluster. Each worker parses its partitions and keeps the batches."""

import hashlib
import os
from collections.abc import Mapping
from functools import partial
from itertools import accumulate, compress

import numpy as np
import polars as pl

from binfit.errors import InputError
from binfit.execution.dask_backend import DaskExecutor, DaskStore
from binfit.readers.batch import RowBatch, assign_row_indices, compact_codes
from binfit.readers.byte_stream import get_fingerprint
from binfit.readers.dataset import Dataset, ParsePlan
from binfit.readers.partitions import FilePartition, partition_dataset
from binfit.readers.selection import Fingerprint
from binfit.readers.table import InputTable, build_table

type _Labels = dict[str, list[str | None]]  # by column, in code order
type _ParsedPartition = tuple[list[RowBatch], _Labels]


def split_dataset(dataset: Dataset, executor: DaskExecutor) -> list[FilePartition]:
    """Partitions for the workers to read. Raises UsageError for a pipe or a DataFrame."""
    for source in dataset:
        if source.path and (accepted := (dataset.options.fingerprints or {}).get(source.path)):
            _verify_worker_copies(executor, source.path, accepted)
    return partition_dataset(dataset, executor.worker_thread_count, executor.map_on_workers)


def read_table_on_workers(dataset: Dataset, executor: DaskExecutor) -> InputTable:
    """As `read_table`, with the batches in a DaskStore. Raises UsageError for a pipe or a DataFrame."""
    executor.report_progress("Reading", None)
    parsed = executor.submit_items(partial(_parse_partition, dataset.plan), split_dataset(dataset, executor))
    batch_count, row_counts = 0, []
    distinct_labels = {name: dict[str | None, None]({None: None}) for name in dataset.plan.labelled}
    for batch_sizes, partition_labels in executor.iter_results(executor.submit_tasks(_summarize_partition, parsed)):
        batch_count += len(batch_sizes)
        row_counts.append(sum(batch_sizes))
        for name, texts in partition_labels.items():
            distinct_labels[name] |= dict.fromkeys(texts)
    labels = {name: pl.Series(list(texts), dtype=pl.String) for name, texts in distinct_labels.items()}
    first_indices = compress(accumulate(row_counts, initial=0), row_counts)
    futures = executor.submit_tasks(partial(_finalize_partition, labels), compress(parsed, row_counts), first_indices)
    return build_table(dataset, DaskStore(executor, futures, batch_count), labels)


def _verify_worker_copies(executor: DaskExecutor, path: str, accepted: set[Fingerprint]) -> None:
    """Add the workers' copies of `path` to `accepted` if their bytes equal those of the client's file."""
    local_digest = None
    for worker, fingerprint in executor.client.run(_read_fingerprint, path).items():
        if fingerprint is None:
            raise InputError(f"The worker {worker} cannot read {path}. Every worker needs it at that path.", "file")
        if (fingerprint := tuple(fingerprint)) not in accepted:
            local_digest = local_digest or _compute_digest(path)
            if executor.client.run(_compute_digest, path, workers=[worker])[worker] != local_digest:
                message = f"The worker {worker} has a different version of {path}. Copy the file to it again."
                raise InputError(message, "file_changed")
            accepted.add(fingerprint)


def _read_fingerprint(path: str) -> Fingerprint | None:
    return get_fingerprint(os.stat(path)) if os.access(path, os.R_OK) else None


def _compute_digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _parse_partition(plan: ParsePlan, partition: FilePartition) -> _ParsedPartition:
    parser = plan.create_parser()
    batches = [layout.parse_chunk(chunk, parser)[0] for layout, chunk in partition.iter_chunks()]
    labels = {name: parser.get_labels(name).to_list() for name in plan.labelled}
    return [batch for batch in batches if batch.row_count], labels


def _summarize_partition(partition: _ParsedPartition) -> tuple[list[int], _Labels]:
    return [batch.row_count for batch in partition[0]], partition[1]


def _finalize_partition(labels: Mapping[str, pl.Series], partition: _ParsedPartition, start: int) -> list[RowBatch]:
    """Recode the partition's local label codes to those of `labels`, and index its rows from `start`."""
    batches, local_labels = partition
    code_maps = {}
    for name, texts in local_labels.items():
        code_by_text = {text: code for code, text in enumerate(labels[name])}
        code_maps[name] = compact_codes(np.array([code_by_text[text] for text in texts]), len(code_by_text))
    return [
        batch._replace(codes={name: code_maps[name].take(codes) for name, codes in batch.codes.items()})
        for batch in assign_row_indices(batches, start)
    ]
