"""What a Dask cluster costs: python tests/benchmarks/cluster.py DATA_DIRECTORY

Two workers run on loopback, whose traffic is counted, so nothing else on this machine should be using it.
"""

import json
import statistics
import sys
import tempfile
import time

import psutil
import workloads
from distributed import LocalCluster

from binfit.cli.main import run
from binfit.estimators.likelihood import BinomialLikelihood

passes = []


def read_counters():
    return time.perf_counter(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def measure_since(start):
    return [now - then for now, then in zip(read_counters(), start)]


def measure_pass(likelihood, beta, with_curvature, evaluate=BinomialLikelihood.__call__):
    start, point = read_counters(), evaluate(likelihood, beta, with_curvature)
    passes.append(measure_since(start))
    return point


def measure_fit(path, *options):
    """The estimates; the seconds and bytes of the whole fit; and those of its last pass, which has a Hessian."""
    with tempfile.TemporaryDirectory() as directory:
        start = read_counters()
        assert not run(["fit", str(path), "-f", "y ~ .", "-q", "-o", f"{directory}/model.json", *options])
        total = measure_since(start)
        with open(f"{directory}/model.json", encoding="utf-8") as file:
            return [row["estimate"] for row in json.load(file)["coefficients"]], *total, *passes[-1]


def main(directory):
    BinomialLikelihood.__call__ = measure_pass
    one_thread = {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None, "env": one_thread}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        for name in ("small", "tall", "huge"):
            path = workloads.ensure_file(directory, name)
            runs = [(measure_fit(path), measure_fit(path, "--scheduler", cluster.scheduler_address)) for _ in range(3)]
            difference = max(abs(remote / local - 1) for local, remote in zip(runs[0][0][0], runs[0][1][0]))
            (seconds, _, in_pass, _), (remote_seconds, moved, remote_in_pass, moved_in_pass) = (
                [statistics.median(pair[side][field] for pair in runs) for field in range(1, 5)] for side in (0, 1)
            )
            print(
                f"| `{name}` | {seconds:.2f} s, {remote_seconds:.2f} s | {in_pass:.3f} s, {remote_in_pass:.3f} s | "
                f"{moved / 1e3:,.0f} kB, {moved_in_pass / 1e3:,.0f} kB | {difference:.0e} |",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1])
