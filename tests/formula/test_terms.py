import random

import pytest

import binfit
from binfit.errors import InputError
from binfit.formula.terms import format_term, parse_formula


# As attr(terms(formula), "term.labels") in R 4.5.
@pytest.mark.parametrize(
    ("right", "labels"),
    [
        ("a * b", "a b a:b"),
        ("a:b + c", "c a:b"),
        ("b + a:b + a", "b a b:a"),
        ("(a + b + c)^2 - a:c", "a b c a:b b:c"),
        ("a / (b + c)", "a a:b a:c"),
        ("a * b * c - a:b:c", "a b c a:b a:c b:c"),
        ("a + a + `a`", "a"),
        (". - b", "a c"),
        (".^2", "a b c a:b a:c b:c"),
    ],
)
def test_terms_follow_r(right, labels):
    assert [*map(format_term, parse_formula(f"y ~ {right}", ["y", "a", "b", "c"]).terms)] == labels.split()


@pytest.mark.parametrize(
    ("right", "intercept"), [("x", True), ("0 + x", False), ("x - 1", False), ("-1 + x", False), ("x + 0 + 1", True)]
)
def test_intercept(right, intercept):
    assert parse_formula(f"y ~ {right}").intercept is intercept


def test_parts():
    formula = parse_formula("y ~ x | unit + a^b | price ~ cost + tax")
    parts = formula.terms, formula.absorbed, formula.instruments
    assert [[*map(format_term, part)] for part in parts] == [["x", "price"], ["unit", "a:b"], ["cost", "tax"]]


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ("y ~ x^2", "I(x^2)"),
        ("y ~ lgo(x)", "'log'"),
        ("y ~ __import__('os')", "no function"),
        ("y ~ (x", "never closed"),
        ("y ~ my age", "backticks"),
        ("y ~ y", "own predictor"),
        ("x + z", "~"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "deep"),
        ("y ~ " + "x + " * 30_000 + "x", "longer"),
        ("y ~ " + "*".join(f"x{k}" for k in range(30)), "more than"),
    ],
    ids=lambda text: text[:24],
)
def test_invalid_formula_is_explained(text, fragment):
    with pytest.raises(InputError) as raised:
        parse_formula(text)
    assert fragment in str(raised.value)


def test_unknown_column_is_underlined(samples):
    with pytest.raises(InputError) as raised:
        binfit.fit("survey.csv", "voted ~ age + log(incme)")
    assert raised.value.kind == "unknown_column"
    assert str(raised.value).endswith("Did you mean 'income'?\n  voted ~ age + log(incme)\n                    ^^^^^")


def generate_formula(rng):
    def generate_expression(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(
                ["age", "party", "female", "income", "education", "2", "0", "1", "'Democrat'", ".", "NA", "TRUE", "-1"]
            )
        a, b = generate_expression(depth - 1), generate_expression(depth - 1)
        function = rng.choice(
            ["I", "log", "factor", "lower", "scale", "is.na", "year", "offset", "exp", "abs", "sqrt", "", "!"]
        )
        operator = rng.choice(["+", "+", "+", ":", "*", "/", "-", "^", ">", "==", "&", "|", "%in%", "~", ","])
        return rng.choice(
            [
                f"{function}({a})",
                f"{a} {operator} {b}",
                f"I({a} {operator} {b})",
                f"{rng.choice(['poly', 'ns', 'bs'])}({a}, 3)",
                f"cut({a}, c(0, 40, Inf))",
                f"ifelse({a}, {b}, age)",
            ]
        )

    text = f"{rng.choice(['voted', 'voted', 'voted', generate_expression(1)])} ~ {generate_expression(3)}"
    return text if rng.random() < 0.9 else text[: (cut := rng.randrange(len(text)))] + text[cut + 1 :]


def test_random_formulas_end_in_results_or_clean_errors(samples, fuzz_rounds):
    rng, statuses = random.Random(1), set()
    for _ in range(fuzz_rounds):
        function = rng.choice([binfit.fit, binfit.fit, binfit.effects, binfit.predict])
        try:
            repr(function("survey.csv", formula=generate_formula(rng), where="district < 9"))
            statuses.add(0)
        except (InputError, binfit.EstimationError) as error:
            statuses.add(error.status)
    assert {0, 2} <= statuses <= {0, 2, 3}
