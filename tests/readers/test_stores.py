"""Memory, a spill file and a Dask cluster give the same numbers."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from binfit.execution.executor import Executor
from binfit.execution.quantiles import compute_quantiles
from binfit.execution.spill import SpillFile
from binfit.execution.store import PartitionStore
from binfit.readers.dataset import Dataset
from binfit.readers.partitions import partition_dataset
from binfit.readers.selection import ColumnSelection, ReadOptions
from tests.support import assert_close, assert_close_with_nulls, extract_columns

MODEL = "survey.csv -f 'voted ~ ns(age, 3) + party * female + log(income)'"
CALLS = [
    (f"fit {MODEL} --cluster district --diagnostics", "coefficients", ()),
    (f"fit {MODEL} --se hc3 --firth -m probit", "coefficients", ()),
    (f"fit {MODEL} -m lpm --sampling-weights weight --anova --crude", "coefficients", ()),
    (
        "fit survey.csv -f 'voted ~ age + I(age > 80 & voted == \"yes\")' --drop-separated --ci profile",
        "coefficients",
        (),
    ),
    ("fit panel.csv -f 'union ~ wage | person + year'", "coefficients", ()),
    (f"effects {MODEL} --by education --change iqr", "effects", ()),
    (f"compare {MODEL} --cv 3 --cluster district", "models", ("brier", "auc", "cv_brier", "cv_auc")),
    (f"compare {MODEL} --cv 3", "models", ("cv_brier", "cv_auc")),
    (f"compare {MODEL} --cv 3 --frequency-weights district", "models", ("cv_brier", "cv_auc")),
    ("compare panel.csv -f 'union ~ wage | person + year'", "models", ("brier", "auc")),
    ("fit panel.csv -f 'union ~ wage + year | person' --crude", "crude", ()),
    (f"posterior {MODEL} --method laplace --loo --draws 200", "posterior", ("mean", "sd")),
]


def extract_estimates(rows, keys):
    """Without the separated column, which has no estimate."""
    return extract_columns([row for row in rows if not row.get("term", "").startswith("I(age > 80")], *keys)


@pytest.mark.parametrize(("call", "table", "keys"), CALLS)
def test_spilled_rows_give_the_same_numbers(cli, monkeypatch, request, call, table, keys):
    in_memory, spilled, store_item = extract_estimates(cli.get_json(call)[table], keys), [], SpillFile.store_item
    request.getfixturevalue("small_chunks")
    monkeypatch.setattr(Executor, "try_reserve", lambda self, item: False)
    monkeypatch.setattr(SpillFile, "store_item", lambda self, item: spilled.append(1) or store_item(self, item))
    assert_close(extract_estimates(cli.get_json(call)[table], keys), in_memory, 1e-7 if "posterior" in call else 1e-9)
    assert len(spilled) > 20


def test_a_real_cap_spills_and_leaves_nothing(cli, tmp_path):
    rng = np.random.default_rng(1)
    cli.write_csv({"y": rng.integers(0, 2, 400_000), **{f"x{k}": rng.integers(0, 9, 400_000) for k in range(6)}})
    (scratch := tmp_path / "scratch").mkdir()
    capped, uncapped = (
        cli.run_shell(f"TMPDIR={scratch} binfit fit d.csv -f 'y ~ .' --format csv {cap}") for cap in ("--memory 1M", "")
    )
    assert capped == uncapped
    assert not list(scratch.iterdir())
    assert (
        "temporary file" in cli.run_shell("ulimit -f 100; trap '' XFSZ; binfit fit d.csv -f 'y ~ .' --memory 1M").stderr
    )
    assert (
        cli.assert_fails("fit d.csv -f 'y ~ x0 | x1' --memory 1M", "must stay in memory", "--memory")["megabytes"] > 1
    )


def test_quantiles_beyond_memory(monkeypatch):
    monkeypatch.setattr("binfit.execution.quantiles._BYTES_PER_ROW", 1 << 15)
    rng = np.random.default_rng(1)
    x, counts = rng.normal(size=9_000).round(1), rng.integers(1, 4, 9_000)
    store = PartitionStore.from_items(Executor(memory=1), zip(np.split(x, 9), np.split(counts * 1.0, 9)))
    assert_close(
        compute_quantiles(store, np.linspace(0, 1, 11)), np.quantile(np.repeat(x, counts), np.linspace(0, 1, 11))
    )


@pytest.mark.parametrize("min_partitions", [1, 2, 7, 61, 500])
def test_parts_hold_every_row_once(cli, min_partitions):
    cli.write_csv({"x": range(60), "text": ['a\n"b",\n' * (row % 4) + "c" for row in range(60)]})
    files = Dataset(["d.csv"], ReadOptions(), ColumnSelection(("x",)))
    parts = partition_dataset(files, min_partitions)
    slices = [
        layout.parse_chunk(chunk, files.plan.create_parser())[0]
        for part in parts
        for layout, chunk in part.iter_chunks()
    ]
    assert np.concatenate([each.numbers[0] for each in slices]).tolist() == list(range(60))
    assert [line for each in slices for line in each.lines] == np.cumsum(
        [2, *(1 + 2 * (row % 4) for row in range(59))]
    ).tolist()


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two worker processes, on loopback."""
    from distributed import Client

    port, dask = find_free_port(), [sys.executable, "-m", "dask"]
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [
        *dask,
        "worker",
        address,
        *local,
        "--nthreads",
        "1",
        "--no-nanny",
        "--local-directory",
        tmp_path_factory.mktemp("dask"),
    ]
    commands = [*dask, "scheduler", "--port", str(port), *local], worker, worker
    directory = tmp_path_factory.mktemp("workers")
    processes = [
        subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for command in commands
    ]
    try:
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.xdist_group("dask")
class TestCluster:
    @pytest.mark.parametrize(("call", "table", "keys"), CALLS)
    def test_the_numbers_are_the_local_ones(self, cli, cluster, call, table, keys):
        local, remote = (
            extract_estimates(cli.get_json(f"{call} {where}")[table], keys)
            for where in ("", f"--scheduler {cluster[0]}")
        )
        assert_close(remote, local, 1e-7 if "posterior" in call else 1e-9)

    def test_each_worker_writes_its_part(self, cli, cluster):
        cli.get_text(f"predict {MODEL} --scheduler {cluster[0]} -o scored/")
        parts = sorted(Path("scored").iterdir())
        assert len(parts) == 2
        assert_close_with_nulls(
            pl.concat(map(pl.read_csv, parts))["prediction"].to_numpy(),
            pl.read_csv(cli.get_text(f"predict {MODEL}").encode())["prediction"].to_numpy(),
        )

    def test_a_bad_line_is_named(self, cli, cluster):
        Path("survey.csv").write_text(Path("survey.csv").read_text() + "yes,old,1,Democrat,school,1,1,1\n")
        cli.assert_fails(f"fit {MODEL} --scheduler {cluster[0]}", "line 1502", "'old'")

    @pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs /proc")
    def test_worker_copy_must_have_the_same_content(self, cli, cluster):
        """/proc/self/cwd gives the client and the workers different files under one path."""
        address, workers = cluster
        copy, text = Path(f"/proc/{workers[0].pid}/cwd/survey.csv"), Path("survey.csv").read_text()
        call = f"fit /proc/self/cwd/{MODEL} --scheduler {address}"
        copy.write_text(text)
        assert_close(
            extract_columns(cli.get_json(call)["coefficients"]),
            extract_columns(cli.get_json(f"fit {MODEL}")["coefficients"]),
        )
        copy.write_text(text.replace("no,50", "no,51"))
        assert cli.assert_fails(call)["kind"] == "file_changed"

    def test_a_killed_worker_changes_nothing(self, cli, cluster, monkeypatch):
        address, workers = cluster
        local = extract_columns(cli.get_json(f"fit {MODEL}")["coefficients"])
        passes = []

        def kill_in_second_pass(self, stage, fraction):
            passes.append(stage)
            if passes.count("Fitting") == 2:
                workers[0].kill()

        monkeypatch.setattr("binfit.cli.console.StandardStreams.report_progress", kill_in_second_pass)
        assert_close(extract_columns(cli.get_json(f"fit {MODEL} --scheduler {address}")["coefficients"]), local)
        assert workers[0].wait(5) == -9

    def test_losing_every_worker_is_an_error(self, cli, cluster, monkeypatch):
        address, workers = cluster
        monkeypatch.setattr("binfit.execution.dask_backend.NO_WORKER_TIMEOUT", 1)
        monkeypatch.setattr(
            "binfit.cli.console.StandardStreams.report_progress",
            lambda self, stage, fraction: stage == "Fitting" and workers[1].kill(),
        )
        assert cli.assert_fails(f"fit {MODEL} --scheduler {address}", "no worker")["kind"] == "scheduler"


def test_an_unreachable_scheduler_is_an_error(cli):
    cli.assert_fails(f"fit {MODEL} --scheduler tcp://127.0.0.1:{find_free_port()}", "No Dask scheduler")
