import csv
import re
from pathlib import Path

import numpy as np
import pytest

from binfit.report.page import format_number, format_ratio

CALLS = [
    "fit survey.csv -f 'voted ~ age * party * education + I(income^2)' --anova --crude --diagnostics --profile age",
    "fit training.csv -f 'employed ~ age | hours ~ distance + voucher' -m lpm --diagnostics",
    "effects survey.csv -f 'voted ~ age * party + income' --by education --difference",
    "compare survey.csv -f 'voted ~ age' -f 'voted ~ age + party' -m lpm,logit,probit,cloglog --cv 3 --at age=20,30",
    "posterior survey.csv -f 'voted ~ age + party' --loo --draws 400",
    "posterior survey.csv --outcome voted --by party --grid 5 --above 0.5 --predictive 2",
    "predict survey.csv -f 'voted ~ age' --where 'district == 1' --residuals",
    "predict lead.csv -f 'high ~ lead' --solve lead",
]
SPECIAL_LABELS = ["a", "=1+1", "[red]x:smile:", "\x1b[31m", "a|b_$&%<i>\\", "-x"]


@pytest.mark.parametrize("call", CALLS)
def test_every_format_of_every_command(cli, call):
    assert max(map(len, cli.get_text(f"{call} --format table").splitlines())) <= 80
    assert len({len(row) for row in csv.reader(cli.get_text(f"{call} --format csv").splitlines())}) == 1
    assert "| --: |" in cli.get_text(f"{call} --format markdown")
    latex = cli.get_text(f"{call} --format latex")
    assert latex.isascii()
    assert latex.count(r"\toprule") == latex.count(r"\bottomrule") > 0


def test_no_digit_is_lost():
    rng = np.random.default_rng(1)
    for value in rng.normal(size=500) * 10.0 ** rng.integers(-12, 13, 500):
        assert float(format_number(value)) == pytest.approx(value, rel=5e-3)


def test_user_text_is_escaped(cli):
    cli.write_csv({"y": [0, 1, 1] * len(SPECIAL_LABELS), "@g": np.repeat(SPECIAL_LABELS, 3)})
    call = "d.csv -f 'y ~ `@g`'"
    table = cli.get_text(f"fit {call}")
    assert "@g[[red]x:smile:]" in table
    assert r"@g = \x1b[31m" in table
    assert r"a\|b\_\$&amp;%&lt;i&gt;\\" in cli.get_text(f"fit {call} --format markdown")
    assert r"a\textbar{}b\_\$\&\%\textless{}i\textgreater{}\textbackslash{}" in cli.get_text(
        f"fit {call} --format latex"
    )
    for command in ("fit", "effects", "effects --predictions --by @g", "predict --at @g==1+1,-x"):
        cells = [
            cell for row in csv.reader(cli.get_text(f"{command} {call} --format csv").splitlines()) for cell in row
        ]
        assert not [cell for cell in cells if re.match(r"[=@+]", cell)]
    assert "\n0,=1+1," in cli.get_text(f"predict {call}")


def test_another_table(cli):
    call = "fit lead.csv -f 'high ~ lead' --format csv --table"
    assert "n,600" in cli.get_text(f"{call} statistics").splitlines()
    assert cli.get_text(f"{call} covariance").startswith("term,(Intercept),lead\n")
    assert "'statistics'" in cli.run(f"{call} statistic").stderr


@pytest.mark.parametrize(
    ("call", "fragments"),
    [
        (
            "fit survey.csv -f 'voted ~ age + party' --along age --window 77",
            ["rolling average of 77", "party[Republican]"],
        ),
        ("fit survey.csv -f 'voted ~ party'", ["observed", "Independent"]),
        ("fit lead.csv -f 'high ~ lead' --diagnostics", ["Binned residuals", "Calibration", "ROC", "Influence"]),
        ("fit survey.csv -f 'income ~ age' -m ols --diagnostics", ["Normal quantile"]),
        ("fit lead.csv -f 'high ~ lead' --profile lead", ["log-likelihood"]),
        (
            "predict survey.csv -f 'voted ~ age + party' --at age=20:80:5 --at party=Democrat,Republican",
            ["party = Republican"],
        ),
        ("effects survey.csv -f 'voted ~ age + party' --scale ratio", ["Independent / Democrat"]),
        ("effects survey.csv -f 'voted ~ age' --at age=20:80:20", ["age: dy/dx"]),
        ("compare menarche.csv -f 'menarche ~ age' --trials total", ["outside [0, 1]", "probit"]),
        ("posterior --successes 3 --trials 9 --predictive 4", ["prior", "likelihood", "new trials"]),
        ("posterior lead.csv -f 'high ~ lead'", ["lead: trace"]),
    ],
)
def test_plots(cli, call, fragments):
    cli.get_text(f"{call} --plot p.svg")
    for fragment in fragments:
        assert fragment in Path("p.svg").read_text(encoding="utf-8")
    assert "┌" in cli.get_text(f"{call} --plot - -o /dev/null")


@pytest.mark.parametrize(("name", "magic"), [("p.png", b"\x89PNG"), ("p.pdf", b"%PDF"), ("p.svg", b"<?xml")])
def test_plot_is_deterministic(cli, name, magic):
    cli.write_csv({"y": [0, 1, 0, 1, 1], "$a^$": [1, 2, 3, 4, 5]})
    images = [cli.get_text(f"fit d.csv -f 'y ~ .' --plot {name}") and Path(name).read_bytes() for _ in range(2)]
    assert images[0] == images[1]
    assert images[0].startswith(magic)


@pytest.mark.parametrize("call", CALLS[::2])
def test_a_tsv_file_has_the_cells_of_the_csv_file(cli, call):
    cli.get_text(f"{call} -o t.tsv")
    cells = csv.reader(Path("t.tsv").read_text().splitlines(), delimiter="\t")
    assert list(cells) == list(csv.reader(cli.get_text(f"{call} --format csv").splitlines()))


def test_a_ratio_near_one_shows_its_distance_from_one():
    assert [*map(format_ratio, (1.0000123, 0.99999876, 1.0, 2.5))] == ["1.000012", "0.9999988", "1.0000", "2.5000"]
