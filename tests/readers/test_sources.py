"""Data sources, DataFrame conversion and row indices, without the CLI."""

import csv
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from binfit.design.sample import ColumnRoles, build_sample
from binfit.errors import InputError, UsageError
from binfit.execution.executor import Executor
from binfit.formula.terms import parse_expression, parse_formula
from binfit.readers.dataframe_source import convert_to_dataframe
from binfit.readers.dataset import Dataset
from binfit.readers.partitions import partition_dataset
from binfit.readers.selection import ColumnSelection, ReadOptions
from binfit.readers.table import read_table, stream_batches
from binfit.report.prediction_writer import PredictionWriter

GIGABYTE = 1 << 30


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def executor():
    return Executor(2, GIGABYTE)


@pytest.fixture
def indexed_inputs(small_chunks):
    """Four inputs of 1,000 rows, in which `x` is the row index. The first has blank lines."""
    frames = [pl.DataFrame({"x": range(start, start + 1_000)}) for start in range(0, 4_000, 1_000)]
    frames = [frame.with_columns(y=pl.col("x") % 2) for frame in frames]
    Path("a.csv").write_text("A title\n" + frames[0].write_csv().replace("50,0\n", "50,0\n\n"))
    frames[1].write_csv("b.csv")
    frames[2].write_parquet("c.parquet")
    return ["a.csv", "b.csv", "c.parquet", frames[3]]


def open_dataset(inputs, *names, missing=(), **selection):
    return Dataset(inputs, ReadOptions(missing=missing), ColumnSelection(names, **selection))


def extract_column(table, name):
    if labels := table.schema[name].labels:
        return [labels.texts[code] for codes in table.batches.map(lambda batch: batch.codes[name]) for code in codes]
    values = np.concatenate(list(table.batches.map(lambda batch: batch.numbers[batch.numeric_indices[name]])))
    return [None if np.isnan(value) else value for value in values]


def build_filtered_sample(table, condition, **options):
    formula = parse_formula("y ~ x")
    return build_sample(table, formula, formula.expressions, ColumnRoles(parse_expression(condition)), None, **options)


def extract_row_indices(sample):
    return np.concatenate(list(sample.observations.map(lambda rows: rows.frame.batch.get_row_indices()))).tolist()


@pytest.mark.parametrize("is_labelled", [False, True])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pl.Series([1.5, None, np.nan]), [1.5, None, None]),
        (pl.Series([np.nan] * 3), [None] * 3),
        (pl.Series([0.2, None, 1], dtype=pl.Float32), [0.2, None, 1]),
        (pl.Series(["NA", None, "EU"]), ["NA", None, "EU"]),
        (pl.Series(["b", None, "a"], dtype=pl.Categorical), ["b", None, "a"]),
        (pl.Series([True, None, False]), ["true", None, "false"]),
        (pl.Series([date(2024, 3, 31), None]), ["2024-03-31", None]),
    ],
)
def test_dataframe_reads_as_parquet_does(executor, values, expected, is_labelled):
    frame = pl.DataFrame({"^x$": values})
    frame.write_parquet("d.parquet")
    if is_labelled and values.dtype.is_float():
        expected = [None if value is None else str(value) for value in expected]
    for data in (frame, "d.parquet"):
        dataset = open_dataset([data], "^x$", labelled=frozenset(["^x$"] * is_labelled))
        assert extract_column(read_table(dataset, executor), "^x$") == expected


@pytest.mark.parametrize("row_count", [3, 200_000])
def test_missing_code_does_not_modify_the_dataframe(executor, row_count):
    values = np.full(row_count, -99.0)
    for frame in (pl.DataFrame({"x": values}), pl.DataFrame({"x": values * 1}).select(pl.col("x") + 0)):
        table = read_table(open_dataset([frame], "x", missing=("-99",)), executor)
        assert table.batches.sum(lambda batch: int(np.isnan(batch.numbers).sum())) == row_count
        assert (frame["x"] == -99).all()


@pytest.mark.parametrize(
    ("frame", "kind", "message"),
    [
        (pl.DataFrame({"x": [0.0] * 99_999 + [np.inf]}), "cell", "the DataFrame, row 100000"),
        (pl.DataFrame({"x": [[1], [2]]}), "cell", "neither numbers nor labels"),
        (pl.DataFrame({"z": [1]}), "unknown_column", "the DataFrame has no column"),
        (pl.DataFrame(schema={"x": pl.Float64}), "no_rows", "the DataFrame"),
    ],
)
def test_invalid_dataframe_is_rejected(executor, frame, kind, message):
    with pytest.raises(InputError, match=message) as raised:
        read_table(open_dataset([frame], "x"), executor)
    assert raised.value.kind == kind


def test_dataframe_cannot_be_partitioned_for_workers():
    with pytest.raises(UsageError, match="scheduler"):
        partition_dataset(open_dataset([pl.DataFrame({"x": [1]})], "x"), 2)


def test_only_csv_has_a_raw_header(indexed_inputs):
    assert [open_dataset([data], "x").raw_header for data in indexed_inputs] == [b"x,y", b"x,y", None, None]


@pytest.mark.parametrize("long_cell", ["a" * 200_000, '"' + "a," * 100_000 + '"'], ids=["unquoted", "quoted"])
def test_long_cell_needs_no_change_to_the_csv_limit(executor, long_cell):
    Path("d.csv").write_text(f"text,x\n{long_cell},1\nb,2\n")
    limit, dataset = csv.field_size_limit(), open_dataset(["d.csv"], "x")
    assert dataset.plan.numeric == ["x"]
    assert extract_column(read_table(dataset, executor), "x") == [1, 2]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("is_spilled", [False, True])
def test_one_table_gives_several_samples_with_row_indices(executor, indexed_inputs, monkeypatch, is_spilled):
    monkeypatch.setattr(executor, "try_reserve", lambda item: not is_spilled)
    table = read_table(open_dataset(indexed_inputs, "y", "x"), executor)
    assert extract_row_indices(build_filtered_sample(table, "x >= 0")) == list(range(4_000))
    sample = build_filtered_sample(table, "x > 120 & x != 2500")
    expected = [index for index in range(121, 4_000) if index != 2_500]
    assert extract_row_indices(sample) == expected
    assert extract_row_indices(sample.select_rows(np.arange(0, len(expected), 7))) == expected[::7]
    assert build_filtered_sample(table, "x < 10", release_input=True).row_count == 10
    assert len(table.batches) == 0


def test_streamed_batches_have_row_indices(executor, indexed_inputs):
    indices = stream_batches(open_dataset(indexed_inputs, "x"), executor, lambda item: item.batch.get_row_indices())
    assert np.concatenate(list(indices)).tolist() == list(range(4_000))


def test_parse_error_ends_a_stream(executor, indexed_inputs):
    Path("b.csv").write_text(Path("b.csv").read_text().replace("1500,0", "1500"))
    with pytest.raises(InputError, match="line 502 has 1 cell, expected 2"):
        list(stream_batches(open_dataset(indexed_inputs, "x"), executor, lambda item: None))


def test_workers_assign_row_indices(indexed_inputs):
    distributed = pytest.importorskip("distributed")
    from binfit.execution.dask_backend import DaskExecutor
    from binfit.readers.distributed import read_table_on_workers

    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=7, **options) as cluster:
        executor = DaskExecutor(cluster.scheduler_address, 1, GIGABYTE, None)
        try:
            table = read_table_on_workers(open_dataset(indexed_inputs[:3], "y", "x"), executor)
            for minimum in (0, 777):
                sample = build_filtered_sample(table, f"x >= {minimum}")
                assert extract_row_indices(sample) == list(range(minimum, 3_000))
            with pytest.raises(UsageError):
                read_table_on_workers(open_dataset(indexed_inputs, "x"), executor)
        finally:
            executor.close()


def test_predictions_keep_the_dataframe_column_types(executor):
    frame = pl.DataFrame(
        {"x": [1, 2, 3], "group": ["a", None, "b"], "items": [[1], [], None]},
        schema={"x": pl.Int16, "group": pl.Enum(["b", "a"]), "items": pl.List(pl.Int8)},
    )
    dataset, is_selected = open_dataset([frame], "x"), np.array([True, False, True])
    writer = PredictionWriter(dataset.first_source.layout, range(3), dataset.raw_header, ["p"], "parquet", ",")
    (result,) = stream_batches(
        dataset, executor, lambda item: writer.encode_batch(item, is_selected, {"p": np.ones(2)})
    )
    assert_frame_equal(result, frame.filter(is_selected).with_columns(p=1.0))


def test_polars_arrow_and_mappings_convert_alike():
    expected = pl.DataFrame({"x": [1.0, None, 2.5], "7": ["a", None, "b"]})

    class ArrowStream:
        def __arrow_c_stream__(self, requested_schema=None):
            return expected.__arrow_c_stream__(requested_schema)

    lists = {"x": [1, np.nan, np.float64(2.5)], 7: ("a", np.nan, "b")}
    arrays = {"x": np.ma.array([1, 0, 2.5], mask=[0, 1, 0]), 7: np.array(["a", None, "b"])}
    for data in (expected, expected.lazy(), ArrowStream(), lists, arrays, expected.to_dict()):
        assert_frame_equal(convert_to_dataframe(data), expected)


@pytest.mark.parametrize(
    "data",
    [3, [[1, 2]], {"x": [1], "y": [1, 2]}, {"x": 1}, {"x": np.eye(2)}, {1: [1], "1": [2]}, pl.LazyFrame().select("x")],
    ids=["number", "rows", "lengths", "scalar", "matrix", "duplicate", "query"],
)
def test_unconvertible_data_is_rejected(data):
    with pytest.raises(InputError) as raised:
        convert_to_dataframe(data)
    assert raised.value.kind == "data"


PANDAS_CHECK = """
import numpy as np, pandas as pd
from binfit.readers.dataframe_source import convert_to_dataframe
times = pd.to_datetime(["2024-12-31 22:00", None, None]).as_unit("s")
columns = {
    0: ([1, 2, 3], [1, 2, 3]),
    "integer": (pd.array([2**60 + 1, None, 3]), [2**60 + 1, None, 3]),
    "logical": (pd.array([True, None, False]), [True, None, False]),
    "text": (["NA", None, "b"], ["NA", None, "b"]),
    "objects": (np.array([pd.NA, np.nan, "a"], object), [None, None, "a"]),
    "numbers": (np.array([1, None, 2.5], object), [1, None, 2.5]),
    "mixed": (np.array([1, None, "a"], object), ["1", None, "a"]),
    "category": (pd.Categorical(["b", None, "a"], ["b", "a"]), ["b", None, "a"]),
    "interval": (pd.cut([1, 9, 3], [0, 2, 4]), ["(0, 2]", None, "(2, 4]"]),
    "time": (times, [times[0], None, None]),
    "zoned": (zoned := times.tz_localize("America/New_York"), [zoned[0], None, None]),
}
frame = pd.DataFrame({name: values for name, (values, _) in columns.items()}, index=[5, 5, 1])
original, converted = frame.copy(), convert_to_dataframe(frame).to_dict(as_series=False)
assert converted == {str(name): expected for name, (_, expected) in columns.items()}, converted
assert frame.equals(original)
"""


@pytest.mark.parametrize("setup", ["", "import sys; sys.modules['pyarrow'] = None"], ids=["default", "no_pyarrow"])
def test_pandas_dataframe_is_converted(setup):
    pytest.importorskip("pandas")
    subprocess.run([sys.executable, "-c", setup + PANDAS_CHECK], check=True, timeout=120)
