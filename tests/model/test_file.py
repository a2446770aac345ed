import json
import random
from pathlib import Path

import pytest

from tests.support import assert_close_with_nulls, same, values

MODELS = {
    "formula": (
        "fit survey.csv -f 'voted ~ ns(age, 3) * party + poly(weight, 2) + scale(female) + cut(district, c(0, 9, "
        "40)) + I(2 * weight)' --cluster district"
    ),
    "counts": "fit menarche.csv -f 'menarche ~ bs(age, 4)' --trials total -m probit --firth",
    "panel": "fit panel.csv -f 'union ~ wage | person + year' --where 'person < 40' --save-groups",
    "instruments": "fit training.csv -f 'employed ~ age | hours ~ distance' -m lpm",
    "posterior": "posterior lead.csv -f 'high ~ log(lead)' --draws 100",
}
SAVED = Path(__file__).parent / "version_1"


def use(binfit, name, path):
    where = "--where 'person < 40'" * (name == "panel")
    return binfit(f"predict {MODELS[name].split()[1]} --from {path} {where}")["predictions"]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_format_version_1_opens(binfit, name):
    """The files in version_1 were written by the first release, and are never written again."""
    binfit.text(f"{MODELS[name]} -o m.json")
    old, new = (
        values(use(binfit, name, path), "prediction", allow_null=name == "panel")
        for path in (SAVED / f"{name}.json", "m.json")
    )
    assert_close_with_nulls(old, new, 0.2 if name == "posterior" else 1e-7)


def test_version_1_keeps_its_meaning(binfit):
    """T is a column, NA and .a are levels, and syntax that is now refused still gives the same predictions."""
    expected = json.loads((SAVED / "ambiguous_predictions.json").read_text(encoding="utf-8"))
    actual = binfit(f"predict {SAVED / 'ambiguous.csv'} --from {SAVED / 'ambiguous.json'}")
    same(*(values(result["predictions"], "prediction", "std_error") for result in (actual, expected)))
    assert [warning["code"] for warning in actual["warnings"]] == ["few_clusters", "unchecked_clusters"]


@pytest.mark.parametrize("name", ["formula", "counts", "instruments"])
def test_saved_equals_fitted_on_the_spot(binfit, name):
    binfit.text(f"{MODELS[name]} -o m.json")
    _, data, options = MODELS[name].split(" ", 2)
    for command, table, keys in (("predict", "predictions", ("prediction", "std_error")), ("effects", "effects", ())):
        saved, fresh = binfit(f"{command} {data} --from m.json"), binfit(f"{command} {data} {options}")
        same(values(saved[table], *keys), values(fresh[table], *keys), 1e-12)
        assert not any("differ" in note for note in saved.get("notes", ()))


def test_a_rows_prediction_ignores_the_other_rows(binfit):
    binfit.text(f"{MODELS['formula']} -o m.json")
    Path("one.csv").write_text("".join(Path("survey.csv").read_text().splitlines(True)[:2]))
    same(
        *(
            values(binfit(f"predict {name} --from m.json")["predictions"][:1], "prediction", "std_error")
            for name in ("one.csv", "survey.csv")
        ),
        1e-12,
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.replace('"format_version": 2', '"format_version": 3'), "Upgrade"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"term": "age"', '"term": "old"'), "damaged"),
        (lambda text: "Term  Estimate", "not a model"),
        (lambda text: '{"a": ' * 100_000, "damaged"),
    ],
)
def test_a_bad_file_is_explained(binfit, change, words):
    Path("m.json").write_text(change(binfit.text("fit survey.csv -f 'voted ~ age' --json")))
    binfit.refuse("predict --from m.json --at age=1", words)


def test_damage_ends_in_results_or_clean_errors(binfit, fuzz_rounds):
    rng, statuses = random.Random(1), set()
    for _ in range(fuzz_rounds):
        name = rng.choice(list(MODELS))
        parent = document = json.loads((SAVED / f"{name}.json").read_text(encoding="utf-8"))
        key = "state" if rng.random() < 0.6 else rng.choice(list(parent))
        while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.85:
            parent = parent[key]
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        parent[key] = rng.choice(
            [None, 0, -1, 1e308, 10**30, "", "age", "text", "date", [], [[]], [1], {}, {"a": 1}, True]
        )
        Path("m.json").write_text(json.dumps(document))
        command = rng.choice(["predict", "effects", "compare", "predict --residuals"])
        statuses.add(
            binfit.run(
                f"{command} {MODELS[name].split()[1]} --from m.json {'--where person<40' * (name == 'panel')} "
                f"-o /dev/null"
            ).status
        )
    assert {0, 2} <= statuses <= {0, 2, 3}
