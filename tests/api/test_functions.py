"""The Python functions: their inputs, their results, and their effect on the calling process."""

import inspect
import os
import pickle
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from threadpoolctl import threadpool_info

import binfit
from binfit.options import get_converter
from tests.support import assert_close, extract_columns, fit_dense_logit, simulate_sample

FORMULA = "voted ~ age + party"
CALLS = {
    "fit": ({"cluster": "district", "anova": True, "diagnostics": True}, "--cluster district --anova --diagnostics"),
    "effects": ({"by": ["female"], "at": {"age": [30, 50]}}, "--by female --at age=30,50"),
    "compare": ({"model": ["logit", "lpm"], "cv": 3}, "-m logit,lpm --cv 3"),
    "posterior": ({"method": "laplace", "level": 0.9}, "--method laplace --level 0.9"),
}


def call_function(command, **keywords):
    return getattr(binfit, command)("survey.csv", FORMULA, **CALLS[command][0] | keywords)


def to_arrow_stream(data):
    return SimpleNamespace(__arrow_c_stream__=pl.DataFrame(data).__arrow_c_stream__)


def write_parts(data):
    paths = [Path("a.csv"), Path("b.csv")]
    pl.DataFrame(data)[:100].write_csv(paths[0])
    pl.DataFrame(data)[100:].write_csv(paths[1])
    return paths


@pytest.mark.parametrize(
    "convert",
    [dict, pl.DataFrame, pd.DataFrame, to_arrow_stream, write_parts],
    ids=["mapping", "polars", "pandas", "arrow", "paths"],
)
def test_every_kind_of_data_gives_the_dense_fit(samples, convert):
    data = simulate_sample(1)
    x = np.column_stack([np.ones(300), data["x"], data["g"] == "b", data["g"] == "c"])
    result = binfit.fit(convert(data), "y ~ x + g")
    assert_close(extract_columns(result.coefficients), fit_dense_logit(x, data["y"]), 1e-7)


@pytest.mark.parametrize(
    ("convert", "reference"),
    [
        (pd.Categorical, "1"),
        (lambda codes: pd.Categorical(codes, categories=[9, 3, 1, 2]), "3"),
        (lambda codes: pl.Series(codes.astype(str), dtype=pl.Enum(["2", "3", "1"])), "2"),
        (lambda codes: pl.Series(codes.astype(str), dtype=pl.Categorical), "1"),
    ],
)
def test_categorical_column_is_a_factor_in_its_order(convert, reference):
    data = simulate_sample(1)
    result = binfit.fit(data | {"w": convert(data["w"]), "y": pd.Categorical(data["y"])}, "y ~ x + w")
    expected = binfit.fit(data, f"y ~ x + factor(w, ref={reference})")
    assert result.reference_levels == {"w": reference}
    assert_close(result.coefficients["estimate"].sort(), expected.coefficients["estimate"].sort(), 1e-7)
    assert_close(binfit.predict(data, result)["prediction"], binfit.predict(data, expected)["prediction"], 1e-7)


@pytest.mark.parametrize("model", ["logit", "probit", "lpm"])
def test_categorical_column_as_cluster_and_absorbed_factor(model):
    data = simulate_sample(1, 900)
    actual, expected = (
        extract_columns(binfit.fit(data | {"id": codes}, "y ~ x | id", model=model, cluster="id").coefficients)
        for codes in (pd.Categorical(data["id"], categories=range(39, -1, -1)), data["id"])
    )
    assert_close(actual, expected, 1e-7)


@pytest.mark.parametrize("keyword", ["trials", "frequency_weights", "sampling_weights"])
def test_categorical_column_is_refused_as_weights(keyword):
    data = simulate_sample(1)
    with pytest.raises(binfit.InputError, match="Expected numbers"):
        binfit.fit(data | {"w": pd.Categorical(data["w"])}, "y ~ x", **{keyword: "w"})


@pytest.mark.parametrize("command", CALLS)
def test_result_matches_the_command(cli, command):
    result, line = call_function(command), f"{command} survey.csv -f '{FORMULA}' {CALLS[command][1]}"
    document = cli.get_json(line)
    assert result.to_dict() == document
    assert str(result).split() == cli.get_text(line).split()
    annotations = {name for cls in type(result).__mro__ for name in inspect.get_annotations(cls)}
    assert set(document) - {"notes", "warnings"} <= annotations
    for key, value in document.items():
        if isinstance(table := getattr(result, key), pl.DataFrame) and value:
            assert [{name: row[name] for name in value[i]} for i, row in enumerate(table.to_dicts())] == value


@pytest.mark.parametrize("command", CALLS)
def test_result_survives_pickling(samples, command):
    result = call_function(command)
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_every_kind_of_model_gives_the_same_predictions(samples):
    result = binfit.fit("survey.csv", FORMULA)
    result.save("model.json")
    expected = binfit.predict("survey.csv", formula=FORMULA)["prediction"]
    for model in (result, binfit.load_model("model.json"), "model.json", Path("model.json"), FORMULA):
        assert_close(binfit.predict(pl.read_csv("survey.csv"), model)["prediction"], expected)


@pytest.mark.parametrize("command", [*CALLS, "predict"])
def test_every_keyword_has_a_converter(command):
    parameters = inspect.signature(getattr(binfit, command)).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    assert len(names) > 20
    assert all(callable(get_converter(command, name)) for name in names)


@pytest.mark.parametrize(
    "keywords",
    [{"clusters": "id"}, {"level": 95}, {"level": None, "se": 3}, {"firth": "no"}, {"model": "tobit"}, {"threads": 0}],
    ids=str,
)
def test_invalid_keyword_is_a_usage_error(keywords):
    with pytest.raises(binfit.InputError) as error:
        binfit.fit(simulate_sample(1), "y ~ x", **keywords)
    assert (error.value.kind, error.value.status) == ("usage", 2)
    assert "--" not in str(error.value)


def test_error_survives_pickling():
    with pytest.raises(binfit.EstimationError) as error:
        binfit.fit({"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]}, "y ~ x")
    copy = pickle.loads(pickle.dumps(error.value))
    assert (copy.kind, copy.status, str(copy)) == ("separation", 3, str(error.value))


def test_html_escapes_user_text():
    data = simulate_sample(1)
    html = binfit.fit(data | {"g": np.where(data["g"] == "a", "!", "<b>&")}, "y ~ g")._repr_html_()
    assert "<table" in html
    assert "g[&lt;b&gt;&amp;]" in html


def get_process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    thread_counts = [library["num_threads"] for library in threadpool_info()]
    return dict(os.environ), handlers, list(warnings.filters), np.geterr(), thread_counts, os.getcwd()


def test_concurrent_calls_are_silent_and_leave_the_process_unchanged(samples, capfd):
    expected = [call_function(command).to_dict() for command in CALLS]
    state = get_process_state()
    with ThreadPoolExecutor(4) as pool:
        assert [result.to_dict() for result in pool.map(call_function, [*CALLS] * 3)] == expected * 3
    assert get_process_state() == state
    assert capfd.readouterr() == ("", "")


def test_import_loads_no_numerical_library():
    code = "import binfit, sys; print(sorted({'numpy', 'polars', 'scipy', 'typer'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
