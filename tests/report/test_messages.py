"""Warnings and dropped rows stay with the result."""

import json
from pathlib import Path

import polars as pl
import pytest

from tests.support import get_warning_codes

WEAK = "survey.csv -f 'voted ~ income | age ~ weight' -m lpm"


@pytest.mark.parametrize(
    "command", ["fit", "fit --table coefficients", "effects", "compare", "predict --at age=30", "predict"]
)
@pytest.mark.parametrize("name", ["out.tex", "out.md", "out.txt"])
def test_messages_reach_output_files(cli, command, name):
    result = cli.run(f"{command} {WEAK} -q -o {name} {'--keep age' * (command == 'predict')}")
    text = " ".join(Path(name).read_text(encoding="utf-8").split())
    assert "Warning: The instruments are weak" in text
    assert "Note: Dropped 70 rows" in text
    assert "instruments are weak" in result.stderr
    assert "Dropped" not in result.stderr


def test_messages_reach_a_redirected_table(cli):
    assert "The instruments are weak" in cli.get_text(f"fit {WEAK}")
    assert "weak" not in cli.get_text(f"fit {WEAK} --format csv")


@pytest.mark.parametrize(
    "command", ["effects survey.csv", "compare survey.csv", "compare", "predict survey.csv", "predict --solve age"]
)
def test_saved_model_repeats_its_warnings(cli, command):
    cli.get_text(f"fit {WEAK} -o m.json")
    assert "weak_instruments" in get_warning_codes(cli.get_json(f"{command} --from m.json"))


def test_messages_reach_parquet_metadata(cli):
    cli.get_text(f"predict {WEAK} -o out.parquet")
    metadata = json.loads(pl.read_parquet_metadata("out.parquet")["binfit"])
    assert get_warning_codes(metadata) == {"weak_instruments", "no_prediction"}
