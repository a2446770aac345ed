import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest

from binfit.cli.main import run

SAMPLES = Path(__file__).parent.parent / "sample_data"


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


class CommandRunner:
    """Runs a command line in this process."""

    command = f"{shlex.quote(sys.executable)} -m binfit"

    def __init__(self, capture):
        self.capture = capture

    def run(self, line):
        status = run(shlex.split(line))
        return CommandResult(status, *self.capture.readouterr())

    def get_text(self, line):
        status, stdout, stderr = self.run(line)
        assert status == 0, stderr
        return stdout

    def get_json(self, line):
        return json.loads(self.get_text(f"{line} --json"), parse_constant=pytest.fail)

    def assert_fails(self, line, *fragments, status=2):
        result = self.run(f"{line} --json")
        assert result.status == status, result
        for fragment in fragments:
            assert fragment in result.stderr
        return json.loads(result.stdout)["error"]

    def run_shell(self, line):
        """In a subprocess of bash."""
        script = f'set -o pipefail; binfit() {{ {self.command} "$@"; }}; {line}'
        process = subprocess.run(
            ["bash", "-c", script], capture_output=True, encoding="utf-8", timeout=120, stdin=subprocess.DEVNULL
        )
        return CommandResult(process.returncode, process.stdout, process.stderr)

    @staticmethod
    def write_csv(columns, name="d.csv"):
        pl.DataFrame(columns, strict=False).write_csv(name)


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """The working directory is a temporary one with the sample data."""
    for sample in SAMPLES.glob("*.csv"):
        shutil.copy(sample, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capfd, samples):
    return CommandRunner(capfd)


@pytest.fixture
def small_chunks(monkeypatch):
    """Many blocks from a small file."""
    monkeypatch.setattr("binfit.readers.byte_stream.CHUNK_BYTES", 2_000)
    monkeypatch.setattr("binfit.readers.csv_source._HEAD_BYTES", 2_000)


def pytest_addoption(parser):
    parser.addoption("--fuzz-rounds", type=int, default=300, help="random formulas, model files and calls to try")


@pytest.fixture
def fuzz_rounds(request):
    return request.config.getoption("--fuzz-rounds")
