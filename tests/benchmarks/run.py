"""Time whole processes beside the peers, in turn, and check that the answers agree.

    python tests/benchmarks/run.py DIRECTORY [SUITE_OR_JOB ...] [--runs 5] [--python PEERS_PYTHON] [--rscript RSCRIPT]

The suites are peers, features, corners, scaling and huge. It prints Markdown rows of medians.
"""

import argparse
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BENCHMARK_DIRECTORY = Path(__file__).parent
R_PEERS = ("glm", "fastglm", "feglm", "feols", "logistf", "marginaleffects", "rstanarm")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}


class Job(NamedTuple):
    call: str  # the command, the file's name and any options; -f defaults to the file's own formula
    baseline: str  # a peer, `imports`, or another call

    @property
    def is_peer(self):
        return " " not in self.baseline


MIXED = "x0 + x1 + x2 + x3 + x4 + x5 + x6 + x7 + a + b"
FIRMS = "-f 'y ~ x0 + x1 | worker + firm'"
SCALED = [
    "fit {}",
    "fit {} --anova",
    "fit {} --diagnostics",
    "predict {}",
    "effects {}",
    "effects {} --by a",
    "compare {}",
    "posterior {} --method laplace",
]
SUITES = {
    "peers": [
        Job("fit small", "imports"),
        Job("fit small", "statsmodels"),
        Job("fit small", "glm"),
        Job("fit medium", "glm"),
        Job("fit tall", "glum"),
        Job("fit tall", "sklearn"),
        Job("fit tall -m probit", "fastglm"),
        Job("fit mixed", "glum"),
        Job("fit survey", "glum"),
        Job("fit wide", "sklearn"),
        Job("fit panel --fe-method uncorrected", "feglm"),
        Job("fit panel -m lpm --cluster unit", "feols"),
        Job(f"fit firms {FIRMS} -m lpm --cluster worker", "feols"),
        Job("fit medium --firth", "logistf"),
        Job("effects medium", "margeff"),
        Job("effects medium", "marginaleffects"),
        Job("posterior small", "rstanarm"),
        Job("posterior medium", "rstanarm"),
        Job("posterior sixty", "rstanarm"),
        Job("posterior separated -f 'y ~ x0 + x1 + x2 + flag'", "rstanarm"),
        Job("predict tall --from {model}", "rewrite"),
    ],
    "features": [
        Job("fit tall --se hc3", "fit tall"),
        Job("fit mixed --cluster d", "fit mixed"),
        Job("fit tall --ci profile", "fit tall"),
        Job("fit tall --diagnostics", "fit tall"),
        Job("fit tall --plot {scratch}/fit.png", "fit tall"),
        Job("effects tall", "fit tall"),
        Job("effects mixed", "fit mixed"),
        Job("compare medium --cv 10", "fit medium"),
        Job("fit panel", "fit panel --fe-method uncorrected"),
        Job("fit panel -f 'y ~ x0 + x1 + x2 + x3 + x4 | unit'", "fit panel --fe-method uncorrected"),
    ],
    "corners": [
        Job("fit mixed -f 'y ~ (x0 + x1 + x2) * c + a'", "read"),
        Job("fit mixed -f 'y ~ x0 + b * c'", "read"),
        Job("fit mixed -f 'y ~ ns(x0, 5) + bs(x1, 6) + poly(x2, 3) + a'", "read"),
        Job("fit levels", "read"),
        Job("fit broad -f 'y ~ x0 + x99 + x200 + x350 + x499'", "read"),
        Job(f"fit quoted -f 'y ~ {MIXED}'", "read"),
        Job("fit mixed.csv.gz", "read"),
        Job("fit mixed.parquet", "read"),
        Job("fit <mixed", "read"),
        Job("fit rare", "read"),
        Job(f"fit sorted -f 'y ~ {MIXED} + c + d'", "read"),
        Job(f"fit lone -f 'y ~ {MIXED}' --drop-separated", "read"),
        Job("fit mixed --anova", "read"),
        Job("effects mixed --terms x0,x1,a --by c", "read"),
        Job("predict mixed --from {model}", "rewrite"),
        Job("predict mixed --from {model} -o {scratch}/scored.parquet", "rewrite"),
    ],
    "scaling": [Job(call.format("rows3000000"), call.format("rows300000")) for call in SCALED]
    + [Job(call.format("rows100000"), call.format("rows1000")) for call in SCALED],
    "huge": [Job("fit huge -f 'y ~ .' --memory 512M", "fit tall")],
}


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measure_process(command, stdin_path=None, capture=True):
    with tempfile.TemporaryFile() as output, open(stdin_path or os.devnull, "rb") as source:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdin=source, stdout=output if capture else subprocess.DEVNULL, env=ENVIRONMENT
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"{shlex.join(map(str, command))} failed")
        output.seek(0)
        return Run(seconds, usage.ru_maxrss / 1024, output.read().decode())


def prepare_workload(data_directory, name):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    code = (
        "import sys, workloads as w; print(w.ensure_file(*sys.argv[1:3]), w.SHAPES.get(sys.argv[3], "
        "w.SHAPES['tall']).formula, sep='\\n')"
    )
    command = [sys.executable, "-B", "-c", code, data_directory.resolve(), name, name.split(".")[0]]
    return subprocess.run(
        command, cwd=BENCHMARK_DIRECTORY, check=True, capture_output=True, text=True
    ).stdout.splitlines()


class Call:
    def __init__(self, text, data_directory, temporary_directory):
        self.subcommand, name, *options = shlex.split(
            text.format(scratch=temporary_directory, model=f"{temporary_directory}/model.json")
        )
        self.path, self.formula = prepare_workload(data_directory, name.lstrip("<"))
        self.stdin_path = self.path if name.startswith("<") else None
        binfit = [str(Path(sys.executable).with_name("binfit"))]
        if "-f" in options:
            self.formula = options[options.index("-f") + 1]
        elif "--from" in options:
            measure_process([*binfit, "fit", self.path, "-f", self.formula, "-o", f"{temporary_directory}/model.json"])
        else:
            options += ["-f", self.formula]
        self.command = [*binfit, self.subcommand, "-" if self.stdin_path else self.path, *options, "-q"]

    def measure_run(self):
        return measure_process(self.command, self.stdin_path, capture=False)

    def read_check_value(self):
        """The row that peers report too, and the smallest bulk ESS."""
        document = json.loads(measure_process([*self.command, "--json"], self.stdin_path).output)
        rows = document[{"fit": "coefficients"}.get(self.subcommand, self.subcommand)]
        row = next(row for row in rows if row["term"] in ("x0", "a[a00001]"))
        return row, min(row.get("ess_bulk", 0) for row in rows)


def build_peer_command(peer, call, options):
    if peer == "imports":
        return [sys.executable, "-c", "import numpy, polars, typer, rich.table"]
    runner = (
        [options.rscript, BENCHMARK_DIRECTORY / "peers.R"]
        if peer in R_PEERS
        else [options.python, BENCHMARK_DIRECTORY / "peers.py"]
    )
    return [*runner, peer, call.path, call.formula]


def run_benchmark(job, options, temporary_directory):
    call = Call(job.call, options.data_directory, temporary_directory)
    other = None if job.is_peer else Call(job.baseline, options.data_directory, temporary_directory)
    runs_of_binfit, baseline_runs = [], []
    for _ in range(options.runs):
        runs_of_binfit.append(call.measure_run())
        if sum(run.seconds for run in baseline_runs) < 50:  # a peer that takes minutes runs once
            baseline_runs.append(
                other.measure_run() if other else measure_process(build_peer_command(job.baseline, call, options))
            )
    (seconds, memory), (baseline_seconds, baseline_memory) = (
        [statistics.median(run[field] for run in runs) for field in (0, 1)] for runs in (runs_of_binfit, baseline_runs)
    )
    ratio = f"{seconds / baseline_seconds:.2f}× its time"
    if job.is_peer and job.baseline not in ("imports", "read", "rewrite"):
        checked = baseline_runs[0]
        if job.baseline == "glum":  # it is timed with its default tolerance, at which it stops early
            checked = measure_process([*build_peer_command("glum", call, options), "1e-8"])
        value, *ess = map(float, checked.output.strip().splitlines()[-1].split())
        row, binfit_ess = call.read_check_value()
        # Samplers agree within their own noise.
        estimate, allowed = (row["mean"], 0.2 * row["sd"]) if ess else (row["estimate"], 0.01 * row["std_error"])
        if not math.isclose(estimate, value, abs_tol=allowed):
            sys.exit(f"{job.call}: binfit gives {estimate}, and {job.baseline} gives {value}")
        ratio = (
            f"{baseline_seconds / seconds * (binfit_ess / ess[0] if ess else 1):.1f}× "
            f"{'the ESS per second' if ess else 'as fast'}"
        )
    name = job.call.format(scratch="DIR", model="MODEL").replace("|", "\\|")
    print(
        f"| `{name}` | {seconds:.2f} s, {memory:,.0f} MB | {job.baseline} | {baseline_seconds:.2f} s, "
        f"{baseline_memory:,.0f} MB | {ratio} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="where the simulated files are kept")
    parser.add_argument("selectors", nargs="*", default=["peers"], help="suites, or the start of a job's call")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--python", default=sys.executable, help="a Python with the peers group")
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for suite, jobs in SUITES.items():
            for job in jobs:
                if any(word == suite or f"{job.call} {job.baseline}".startswith(word) for word in options.selectors):
                    run_benchmark(job, options, temporary_directory)


if __name__ == "__main__":
    main()
