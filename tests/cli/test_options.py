import random
from pathlib import Path

import pytest

from binfit.cli.commands import COMMANDS
from binfit.cli.flags import CONSOLE_OPTIONS
from binfit.options import get_choices

FIT = "fit survey.csv -f 'voted ~ age'"


@pytest.mark.parametrize(
    ("call", "fragment"),
    [
        ("fit survey.csv", "needs --formula"),
        (f"{FIT} --weights weight", "--sampling-weights"),
        (f"{FIT} -m probt", "'probit'"),
        (f"{FIT} --level 95", "0.95"),
        (f"{FIT} --se hc0 --se hc1", "given 2 times"),
        (f"{FIT} --ci profile --cluster district", "classical"),
        (f"{FIT} -m lpm --firth", "--firth cannot fit --model lpm. Use --model logit"),
        (f"{FIT} --anvoa", "--anova"),
        (f"{FIT} --where --anova", "needs a value"),
        (f"{FIT} --test 'age * age = 1'", "not a linear hypothesis"),
        (f"{FIT} --test 'agee = 1'", "'age'"),
        (f"{FIT} -o no/such/m.json", "no directory"),
        (f"{FIT} -o survey.csv", "Change one"),
        (f"{FIT} --plot p.gif", ".png"),
        ("fit missing.csv -f 'y ~ x' -o no/m.json", "Cannot write"),
        ("fit survey.csv -f 'voted ~ income' --max-missing 1%", "70 of 1,500"),
        ("fit survey.csv -f 'I(female + 1) ~ age'", "--event"),
        ("predict survey.csv --from m.json --se hc3", "saved model"),
        ("predict - --from -", "only once"),
        ("effects survey.csv -f 'voted ~ age' --difference", "--by or --at"),
        ("posterior --successes 5 --trials 4", "--trials must be an integer >= --successes"),
    ],
)
def test_invalid_call_is_explained(cli, call, fragment):
    cli.assert_fails(call, fragment)


def test_an_input_is_never_overwritten(cli):
    before = Path("survey.csv").read_bytes()
    Path("link.csv").symlink_to("survey.csv")
    for name in ("survey.csv", "link.csv"):
        assert "is an input" in cli.run(f"{FIT} -o {name}").stderr
    assert Path("survey.csv").read_bytes() == before


def test_a_missing_extra_is_named_early(cli, monkeypatch):
    monkeypatch.setattr("binfit.api.output.find_spec", lambda name: None)
    cli.assert_fails("fit missing.csv -f 'y ~ x' --plot p.png", "pip install 'binfit[plot]'")


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_the_examples_in_the_help_run(cli, command):
    cli.get_text("fit survey.csv -f 'voted ~ age + party' -o model.json")
    for example in command.examples:
        assert example in cli.get_text(f"{command.name} --help")
        cli.get_text(example.removeprefix("binfit ").replace(">", "-o"))


FORMULAS = [
    "voted ~ age + party",
    "voted ~ poly(age, 2) * female + log(income)",
    "voted ~ 1",
    "voted ~ 0 + age + offset(weight)",
    "voted ~ age + female | district",
    "voted ~ age | district + party",
    "voted ~ party | age ~ weight + female",
    "cbind(female, district) ~ age",
    "voted ~ age + I(-age) + factor(district) * party",
]
VALUES = {
    "--where": ["age > 50", "female == 1", "age > 84", 'party == "Green"'],
    "--cluster": ["district", "district,party", "female"],
    "--frequency-weights": ["district", "female"],
    "--sampling-weights": ["weight"],
    "--at": ["age=30,40,50", "party=Democrat,Republican", "district=2", "female=0:1:1"],
    "--by": ["party", "education", "female"],
    "--terms": ["age", "party"],
    "--change": ["1", "sd", "iqr", "20:30"],
    "--test": ["age = 0", "party"],
    "--profile": ["age"],
    "--solve": ["age"],
    "--keep": ["age", ""],
    "--cv": ["2"],
    "--holdout": ["survey.csv"],
    "--threshold": ["0.5"],
    "--prior": ["flat", "normal(0, 1)"],
    "--plot": ["-"],
    "--along": ["age", "party"],
    "--table": ["statistics", "effects"],
}


def get_sample_values(command, option):
    if option.name in CONSOLE_OPTIONS:
        return ()
    return VALUES.get(option.flag) or get_choices(command.name, option.name)


def test_random_calls_end_in_results_or_clean_errors(cli, fuzz_rounds):
    rng, statuses = random.Random(1), []
    for _ in range(fuzz_rounds):
        command = rng.choice(list(COMMANDS.values()))
        usable = [
            option
            for option in command.options
            if not option.hidden and (not option.metavar or get_sample_values(command, option))
        ]
        options = (
            f"{option.flag} '{rng.choice(get_sample_values(command, option))}'" if option.metavar else option.flag
            for option in rng.sample(usable, rng.randrange(1, 4))
        )
        is_posterior = command.name == "posterior"
        formula = rng.choice(FORMULAS[: -1 if is_posterior else None])
        statuses.append(
            cli.run(
                f"{command.name} survey.csv -f '{formula}' {' '.join(options)} {'--draws 200' * is_posterior}"
            ).status
        )
    assert set(statuses) <= {0, 2, 3}
    assert statuses.count(0) > fuzz_rounds / 4
