from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import binfit
from tests.support import assert_close, extract_columns


@pytest.fixture
def saved_model(samples):
    binfit.fit("survey.csv", "voted ~ age + party").save("m.json")


def test_input_rows_are_echoed_verbatim(cli, saved_model):
    rows = ['007, 30 ,"Democrat",=1+1', '008,,Republican,"a\r\n""b"""', "009,4e1,Republican,"]
    Path("new.csv").write_bytes("\r\n".join(["id,Age,party,note", *rows, ""]).encode())
    result = cli.run("predict new.csv --from m.json --no-intervals -q")
    first, third = (
        repr(row["prediction"])
        for row in cli.get_json("predict --from m.json --at age=30,40 --at party=Democrat,Republican")["predictions"][
            ::3
        ]
    )
    assert result.stdout == f"id,Age,party,note,prediction\n{rows[0]},{first}\n{rows[1]},\n{rows[2]},{third}\n"
    assert "1 with no age" in result.stderr
    cli.assert_fails("predict new.csv --from m.json --max-missing 10%", "1 of 3 rows")


@pytest.mark.parametrize(
    ("input_separator", "name", "output_separator"),
    [(",", "s.tsv", "\t"), ("\t", "s.csv", ","), (";", "s.csv", ";"), ("\t", "s.tsv", "\t")],
)
def test_output_separator_follows_the_extension(cli, saved_model, input_separator, name, output_separator):
    frame = pl.DataFrame({"age": [30, 40], "party": ["Democrat", "Republican"], "note": ["a,b;c", "d\te"]})
    frame.write_csv("new.txt", separator=input_separator)
    cli.get_text(f"predict new.txt --from m.json --no-intervals -o {name}")
    assert pl.read_csv(name, separator=output_separator).drop("prediction").equals(frame)


def test_filter_that_leaves_no_rows_is_refused(saved_model):
    with pytest.raises(binfit.InputError, check=lambda error: error.kind == "no_rows"):
        binfit.predict("survey.csv", "m.json", where="age > 200")


def test_an_unseen_level(cli, saved_model):
    cli.write_csv({"age": [30, 40], "party": ["Democrat", "Green"]})
    cli.assert_fails("predict d.csv --from m.json", "line 3", "'Green'", "--unseen missing")
    assert [
        row["prediction"] is None for row in cli.get_json("predict d.csv --from m.json --unseen missing")["predictions"]
    ] == [False, True]


def test_scales_agree(samples):
    options = {"formula": "high ~ lead", "at": {"lead": [100, 500, 900]}, "threshold": 0.5}
    keys = ("prediction", "conf_low", "conf_high", "std_error", "class")
    p, odds = (
        extract_columns(binfit.predict("lead.csv", "probit", scale=scale, **options), *keys)
        for scale in ("response", "odds")
    )
    assert_close(odds[:, :3], p[:, :3] / (1 - p[:, :3]))
    assert_close(odds[:, 3], p[:, 3] / (1 - p[:, 0]) ** 2)
    assert odds[:, 4].tolist() == p[:, 4].tolist() == [0, 0, 1]


def test_grid_sets_other_variables_to_typical_values(cli, saved_model):
    rows = cli.get_json("predict --from m.json --at age=0.1:0.3:0.1")["predictions"]
    assert [(row["age"], row["party"]) for row in rows] == [(0.1, "Democrat"), (0.2, "Democrat"), (0.3, "Democrat")]
    cli.assert_fails("predict survey.csv --from m.json --at age=1", "effects --predictions")
    cli.assert_fails("predict --from m.json --at age=0:1e9:1", "more than")


def test_published_coefficients(samples):
    options = {"formula": "high ~ lead", "coefficients": [-1.516, 0.0027]}
    expected = [{"lead": 500, "prediction": pytest.approx(expit(-1.516 + 1.35))}]
    assert binfit.predict(at={"lead": 500}, **options).to_dicts() == expected
    assert_close(binfit.predict(solve="lead", **options)["estimate"].item(), 1.516 / 0.0027)
    assert binfit.predict("lead.csv", **options).height == 600
    with pytest.raises(binfit.InputError, match="2 coefficients"):
        binfit.predict(formula="high ~ lead", coefficients=[-1.516, 0.0027, 1], at={"lead": 1})


def test_solve_inverts_a_transform(samples):
    data = pl.read_csv("lead.csv").with_columns(logged=pl.col("lead").log())
    (direct,), (logged,) = (
        extract_columns(binfit.predict(data, f"high ~ {term}", solve=name, probability=0.9))
        for term, name in (("log(lead)", "lead"), ("logged", "logged"))
    )
    assert_close(direct, np.exp(logged[0]) * np.array([1, logged[1]]))
    for probability, pattern in ((0.67, "several"), (0.99, "no value")):
        with pytest.raises(binfit.EstimationError, match=pattern, check=lambda error: error.kind == "root"):
            binfit.predict("survey.csv", "voted ~ poly(age, 2)", solve="age", probability=probability)


def test_output_formats_hold_the_same_rows(cli, saved_model, small_chunks):
    call = "predict survey.csv --from m.json --keep party,age --prefix p_ --where 'female == 1'"
    for target in ("s.csv", "s.parquet", "parts/"):
        cli.get_text(f"{call} -o {target}")
    expected = pl.read_csv("s.csv")
    assert expected.columns == ["party", "age", "p_prediction", "p_std_error", "p_conf_low", "p_conf_high"]
    assert expected.height == pl.read_csv("survey.csv")["female"].sum()
    for other in (
        pl.read_parquet("s.parquet"),
        pl.read_csv("parts/part-00000.csv"),
        pl.DataFrame(cli.get_json(call)["predictions"]),
    ):
        assert other.cast(expected.schema).equals(expected)


def test_column_name_collision_is_refused(cli, saved_model):
    cli.get_text("predict survey.csv --from m.json -o s.csv")
    cli.assert_fails("predict s.csv --from m.json", "--prefix")
