"""Files as people save them give the clean file's result, or an error that names the cause and the line."""

import csv
import gzip
import io
import random
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import binfit
from binfit.errors import InputError
from binfit.readers.byte_stream import TextChunk
from binfit.readers.csv_scanner import scan_chunk
from tests.support import assert_close, assert_close_with_nulls, extract_columns

FORMULA = "voted ~ age + weight + party + income"
MODEL = f"-f '{FORMULA}'"


def rewrite_csv(text, **options):
    out = io.StringIO()
    csv.writer(out, **options).writerows(csv.reader(text.splitlines()))
    return out.getvalue()


def map_lines(text, change):
    return "".join(f"{change(index, line)}\n" for index, line in enumerate(text.splitlines()))


CSV_VARIANTS = {
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "european": lambda text: text.replace(",", ";").replace(".", ","),
    "semicolons with points": lambda text: text.replace(",", ";"),
    "quoted decimal commas": lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
    "excel": lambda text: "\ufeff" + text.replace("\n", "\r\n") + ",,,,,,,\r\n" * 3,
    "all quoted": lambda text: rewrite_csv(text, quoting=csv.QUOTE_ALL),
    "titles": lambda text: f"# Wave 1, by age\nA title\n\n{text}",
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "spaces": lambda text: text.replace(",", " , "),
    "no last line end": lambda text: text.rstrip(),
    "index": lambda text: map_lines(text, lambda index, line: f"{index or ''},{line}"),
    "remarks": lambda text: map_lines(text, lambda index, line: f'{line},"a, ""b""\nc"' if index else f"{line},remark"),
    "capitals": lambda text: text[:50].upper() + text[50:].replace("yes,2", "Yes,2").replace("no,3", "NO,3"),
    **{
        f"missing as {word}": lambda text, word=word: text.replace(",,", f",{word},")
        for word in ("NA", "N/A", "NaN", "null", ".", "#N/A")
    },
}


@pytest.mark.parametrize("chunks", ["whole", "small"])
@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_gives_the_same_result(samples, request, variant, chunks):
    expected, predictions = binfit.fit("survey.csv", FORMULA), binfit.predict("survey.csv", FORMULA)
    Path("d.csv").write_bytes(CSV_VARIANTS[variant](Path("survey.csv").read_text()).encode())
    if chunks == "small":
        request.getfixturevalue("small_chunks")
    actual = binfit.fit("d.csv", FORMULA)
    assert_close(extract_columns(actual.coefficients), extract_columns(expected.coefficients))
    assert actual.statistics.rows_dropped == 70
    assert_close_with_nulls(
        binfit.predict("d.csv", FORMULA)["prediction"].to_numpy(), predictions["prediction"].to_numpy()
    )


@pytest.mark.parametrize(
    "source",
    [
        "d.csv.gz",
        "d.parquet",
        "'a[1].csv' b.csv",
        "- <survey.csv",
        "<(cat survey.csv)",
        "<(cat d.parquet)",
        "w.csv --encoding utf-16",
    ],
)
def test_other_containers(cli, source):
    frame, raw = pl.read_csv("survey.csv"), Path("survey.csv").read_bytes()
    Path("d.csv.gz").write_bytes(gzip.compress(raw))
    Path("w.csv").write_bytes(raw.decode().encode("utf-16"))
    frame.write_parquet("d.parquet")
    Path("a[1].csv").write_text(frame[:700].write_csv())
    frame[700:, ::-1].write_csv("b.csv", separator=";")
    result = cli.run_shell(f"binfit predict {source} {MODEL} -q")
    assert result.status == 0, result.stderr
    actual, clean = (
        pl.read_csv(text.encode()) for text in (result.stdout, cli.get_text(f"predict survey.csv {MODEL}"))
    )
    assert actual["party"].equals(clean["party"])
    assert_close_with_nulls(actual["prediction"].to_numpy(), clean["prediction"].to_numpy())


@pytest.mark.parametrize(
    ("line", "fragments"),
    [
        (b"yes,12 kg,1,Democrat,school,100,1,1", ["'12 kg'", "not a number"]),
        (b'yes,30,1,Democrat,school,"$1,200",1,1', ["'$1,200'"]),
        (b'yes,30,1,Democrat,school,"1,234",1,1', ["--decimal"]),
        (b"yes,inf,1,Democrat,school,100,1,1", ["infinite"]),
        (b"yes,30,1,Democrat", ["4 cells"]),
        (b"yes,30,1,Democrat,school,1,200,1,1", ["9 cells"]),
        (b"yes,30,1,Democrat,5'11\",100,1,1", ["quote"]),
        (b'yes,30,1,Democrat,"school,100,1,1', ["quote"]),
        (b"yes,30,1,Democrat,\xe9cole,100,1,1", ["--encoding"]),
        (b"maybe,30,1,Democrat,school,100,1,1", ["'maybe'"]),
    ],
)
@pytest.mark.parametrize("line_number", [3, 1200])
def test_a_bad_line_is_named(cli, small_chunks, line, fragments, line_number):
    lines = Path("survey.csv").read_bytes().split(b"\n")
    lines[line_number - 1] = line
    Path("d.csv").write_bytes(b"\n".join(lines))
    cli.assert_fails(f"fit d.csv {MODEL}", f"line {line_number}", *fragments)


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        (b"", "empty"),
        (b"y,x\n", "no rows"),
        (b"y,x\n1,2\n1,3\n", "nothing to model"),
        (b"y,x\n1,\n0,NA\n", "No rows are left"),
        (b"y,x,x\n1,2,3\n0,3,4\n", "two columns"),
        (b"y,x\n1,North\n0,north\n1,South\n", "lower(x)"),
        (b"y,x\n1,01/02/2020\n0,03/04/2020\n", "order of day and month"),
        (b"y,x\n1,12 kg\n0,15 kg\n1,17 kg\n", "not a number"),
        (b"y,x\r1,2\r0,3\r", "carriage return"),
        (b"PK\x03\x04....", "spreadsheet"),
        (b"<stata_dta><header>", "Stata"),
        (gzip.compress(b"y,x\n" + b"1,2\n0,3\n" * 999)[:-12], "cut off"),
        (b"y,x\n" + b"".join(b"%d,id%d\n" % (k % 2, k) for k in range(6_000)), "| x"),
        (b"y,x\n1,2\n0," + b"9" * (22 << 20), "longer than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_explained(cli, content, fragments):
    Path("d.csv").write_bytes(content)
    cli.assert_fails("fit d.csv -f 'y ~ x'", fragments)


def test_path_is_never_a_pattern_or_a_url(samples):
    for path in ("surv*.csv", "file://survey.csv"):
        with pytest.raises(InputError, match="No such file"):
            binfit.fit(path, FORMULA)


def test_late_decimal_is_read(samples):
    x = [*(str(k % 7) for k in range(100_500)), "0.5"]
    pl.DataFrame({"x": x}).write_csv("d.csv")
    result = binfit.fit("d.csv", "x ~ 1", model="ols")
    assert result.coefficients["estimate"][0] == pytest.approx(np.mean([*map(float, x)]), rel=1e-13)


def test_ids_stay_distinct(samples):
    ids = ["7", "007", "12345678901234567890", "12345678901234567891"]
    pl.DataFrame({"y": [0, 1] * 4, "x": range(8), "id": np.repeat(ids, 2)}).write_csv("d.csv")
    assert binfit.fit("d.csv", "y ~ x", cluster="id").statistics.clusters == 4
    assert len(binfit.fit("d.csv", "y ~ factor(id)").coefficients) == 4


def test_na_as_a_level_is_pointed_out(cli):
    cli.write_csv({"y": [0, 1] * 6, "region": np.repeat(["EU", "NA", "SA"], 4)})
    assert "--na" in cli.run("fit d.csv -f 'y ~ region'").stderr
    assert cli.get_json("fit d.csv -f 'y ~ region' --na ''")["statistics"]["n"] == 12


@pytest.mark.parametrize("spellings", [["NA"], ["NA", ""], [".", "NA", "null"]])
def test_na_as_a_level_is_pointed_out_beside_missing_numbers(cli, spellings):
    x = [*spellings, *map(str, range(24 - len(spellings)))]
    cli.write_csv({"y": [0, 1] * 12, "x": x, "region": np.repeat(["EU", "NA", "SA"], 8)})
    result = cli.run("fit d.csv -f 'y ~ x + region' --json")
    assert f"x ({len(spellings)}) and region (8). If NA is a level of region" in result.stderr


def test_missing_value_code(samples):
    pl.DataFrame({"x": [1, 2, -99, 6]}).write_csv("d.csv")
    assert binfit.fit("d.csv", "x ~ 1", model="ols", na=-99).coefficients["estimate"][0] == pytest.approx(3)


def test_dates_count_as_days(samples):
    days = np.arange(18_000, 19_000, 7)
    dates = days.astype("datetime64[D]")
    months = dates.astype("datetime64[M]").astype(int)
    columns = {"y": np.sin(days), "when": dates, "days": days, "yr": months // 12 + 1970, "mo": months % 12 + 1}
    pl.DataFrame(columns).write_csv("d.csv")
    actual, expected = (
        binfit.fit("d.csv", f"y ~ {terms}", model="ols")
        for terms in ("when + year(when) + month(when)", "days + yr + mo")
    )
    assert_close(extract_columns(actual.coefficients), extract_columns(expected.coefficients))
    assert binfit.fit("d.csv", "y ~ 1", model="ols", where='when < "2019-05-01"').statistics.n == 3


def test_the_scan_agrees_with_pythons_csv():
    rng = random.Random(1)
    for _ in range(400):
        rows = [
            ["".join(rng.choices('ab,"\n', [9, 9, 1, 1, 1], k=rng.randrange(1, 40))) + "c" for _ in range(3)]
            for _ in range(6)
        ]
        text, ragged = io.StringIO(), rng.random() < 0.3
        csv.writer(text, lineterminator=rng.choice(["\n", "\r\n"])).writerows([*rows, ["x", "y"]] if ragged else rows)
        starts = np.cumsum([1, *(1 + "".join(row).count("\n") for row in rows)])
        chunk = TextChunk(b"-\n" + text.getvalue().encode(), 1)
        if ragged:
            with pytest.raises(InputError, match=f"line {starts[-1]} has 2 cells"):
                scan_chunk(chunk, "file", ",", 3, "double")
        else:
            assert list(scan_chunk(chunk, "file", ",", 3, "double").lines) == list(starts[:-1])
