"""The page of `fit`, and the description of a model that other pages share."""

from collections.abc import Iterator

from binfit.errors import counted, listing
from binfit.model.model import ESTIMATORS
from binfit.report.page import (
    Facts,
    Field,
    Page,
    Row,
    Table,
    Text,
    count,
    interval_fields,
    is_known,
    number,
    p_value,
    ratio,
    statistic,
    tabulate,
    test_fields,
    test_phrase,
    word,
)

MODELS = {
    "logit": "Logit",
    "probit": "Probit",
    "cloglog": "Complementary log-log model",
    "lpm": "Linear probability model",
    "ols": "Linear model",
}
TERM = [word("term", "Term")]


def errors_phrase(settings: Row, statistics: Row) -> str:
    if settings["se"] == "cluster":
        counts = statistics.get("clusters_by_variable", {})
        names = (
            f"{name} ({counted(counts[name], 'cluster')})" if name in counts else name for name in settings["cluster"]
        )
        kind = f"clustered by {listing(names)}"
    else:
        kind = {"classical": "classical", "robust": "robust"}.get(settings["se"], f"robust ({settings['se'].upper()})")
    return f"{kind}, {settings['information']} information" if settings["information"] else kind


def describe_model(document: Row) -> Page:
    settings, statistics = document["settings"], document["statistics"]
    heading = f"{MODELS[document['model']]} of {document['outcome']}, by {ESTIMATORS[document['estimator']]}"
    sizes = [count(statistics["n"])]
    if settings["trials"] or document["formula"].lstrip().startswith("cbind"):
        sizes[0] += " trials"
    elif settings["frequency_weights"]:
        sizes[0] += f", by the counts in {settings['frequency_weights']}"
    has_all_rows = not (statistics.get("groups_dropped") or ("groups" in statistics and "rows_separated" in statistics))
    if document["event"] is not None and has_all_rows and not settings["sampling_weights"]:
        sizes.append(counted(statistics["outcome_mean"] * statistics["n"], "event"))
    if statistics["rows_dropped"]:
        sizes.append(f"{counted(statistics['rows_dropped'], 'incomplete row')} dropped")
    pairs = [
        ("Formula", document["formula"]),
        ("Rows where", settings["where"]),
        ("Observations", "; ".join(sizes)),
        ("Weights", settings["sampling_weights"] and f"{settings['sampling_weights']} (sampling)"),
        (
            "Absorbed",
            ", ".join(f"{name} ({counted(size, 'group')})" for name, size in statistics.get("groups", {}).items()),
        ),
        ("Reference", ", ".join(f"{name} = {level}" for name, level in document["reference_levels"].items())),
        ("Errors", "posterior" not in document and errors_phrase(settings, statistics)),
    ]
    return [Text(heading, "bold"), Facts("model", [(label, value) for label, value in pairs if value])]


def fit_page(document: Row) -> Page:
    rows, level, is_linear = document["coefficients"], document["level"], document["model"] in ("lpm", "ols")
    symbol = "F" if is_linear else "χ²"
    estimate = Field("estimate", "Estimate", lambda value: number(value) or "dropped")
    fields = [
        estimate,
        Field("std_error", "Std. error"),
        Field("statistic", "t" if is_linear else "z", statistic),
        Field("p_value", "p", p_value),
    ]
    title = "Coefficients" + (", with profile-likelihood tests and intervals" if document["ci"] == "profile" else "")
    page = [*describe_model(document), tabulate("coefficients", title, rows, TERM, fields + interval_fields(level))]
    if "crude" in document:
        page.append(_crude(document))
    elif odds := odds_table(rows, level):
        page.append(odds)
    page.append(Facts("statistics", [pair for pair in _statistics(document["statistics"]) if pair[1]]))
    if tests := document.get("instrument_tests"):
        fields = test_fields("Statistic")
        page.append(tabulate("instrument_tests", "Instruments", tests, [word("test", "Test")], fields))
    if tests := document.get("anova"):
        page.append(tabulate("anova", f"Terms (type II {tests[0]['test']} tests)", tests, TERM, test_fields(symbol)))
    if tests := document.get("tests"):
        page.append(tabulate("tests", "Wald tests", tests, [word("hypothesis", "Hypothesis")], test_fields(symbol)))
    if points := document.get("profile"):
        key = list(points[0])[-1]
        fields = [
            Field("value", "Coefficient"),
            Field(key, key.replace("_", " ").replace("log ", "log-").capitalize(), _precise),
        ]
        page.append(tabulate("profile", f"Profile of {points[0]['term']}", points, [], fields))
    return page + (_diagnostics(document["diagnostics"], is_linear) if "diagnostics" in document else [])


def _precise(value: float) -> str:
    return f"{value:.4f}" if 1 <= abs(value) < 1e11 else number(0.0 if abs(value) < 1e-20 else value)


def odds_table(rows: list[Row], level: float) -> Table | None:
    if not (slopes := [row for row in rows if "odds_ratio" in row and row["term"] != "(Intercept)"]):
        return None
    fields = [Field("odds_ratio", "Odds ratio", ratio), *interval_fields(level, "odds_ratio", ratio)]
    return tabulate("odds_ratios", "Odds ratios", slopes, TERM, fields)


def _crude(document: Row) -> Table:
    is_logit, level = document["model"] == "logit", document["level"]
    centre, ends = ("odds_ratio", "odds_ratio") if is_logit else ("estimate", "conf")
    rows = [row | {"share": f"{count(row['events'])}/{count(row['n'])}".strip("/")} for row in document["crude"]]
    for row in (row for row in rows if row["reference"]):
        factor = row["term"].rpartition("[")[0]
        levels = [
            other
            for other in rows
            if not other["reference"] and other["term"].startswith(factor) and "]:" not in other["term"]
        ]
        for key in (centre, f"adjusted_{centre}"):
            row[key] = float(is_logit) if any(is_known(other[key]) for other in levels) else float("nan")

    def short(value: float) -> str:
        if not is_logit:
            return number(value)
        return f"{value:.2f}" if 0.1 <= value < 1_000 and not 0 < abs(value - 1) < 0.05 else ratio(value)

    fields = [
        Field(centre, "Crude"),
        *interval_fields(level, ends),
        Field(f"adjusted_{centre}", "Adjusted"),
        *interval_fields(level, f"adjusted_{ends}"),
    ]
    fields = [word("share", "Events/n"), *(field._replace(show=short) for field in fields)]
    return tabulate("crude", f"Crude and adjusted {'odds ratios' if is_logit else 'coefficients'}", rows, TERM, fields)


def _statistics(statistics: Row) -> Iterator[tuple[str, str]]:
    def joined(**parts: str) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {value}".strip() for name, value in parts.items() if value)

    get = statistics.get
    yield "Log-likelihood", statistic(get("log_likelihood"))
    if is_known(get("deviance")):
        yield (
            "Deviance",
            f"{statistic(get('deviance'))} on {count(get('df_residual'))} df; null {statistic(get('null_deviance'))}",
        )
    if is_known(get("aic")):
        yield "AIC, BIC", f"{statistic(get('aic'))}, {statistic(get('bic'))}"
    yield "McFadden's R²", number(get("pseudo_r2"))
    yield "Pearson χ²/df", number(get("dispersion"))
    yield "R²", joined(_=number(get("r2")), adjusted=number(get("adj_r2")), within=number(get("within_r2")))
    if "sigma" in statistics:
        yield "Residual std. error", f"{number(get('sigma'))} on {count(get('df_residual'))} df"
    yield "Residuals", joined(**{name: number(value) for name, value in get("residual_quartiles", {}).items()})
    if "below_zero" in statistics:
        yield "Fitted values", f"{count(get('below_zero'))} below 0, {count(get('above_one'))} above 1"
    if "rho" in statistics:
        yield "Error correlation ρ", f"{number(get('rho'))} (std. error {number(get('rho_std_error'))})"
    if (test := statistics["null_test"])["df"]:
        yield "Against the null", test_phrase("F" if test["test"] == "F" else f"{test['test']} χ²", test)


def _diagnostics(found: Row, is_linear: bool) -> Page:
    def read(key: str, reading: str, symbol: str = "") -> str:
        value = found.get(key)
        shown = test_phrase(symbol, value) if isinstance(value, dict) else number(value)
        return f"{shown}. {reading}" if shown else ""

    pairs = [
        ("Hosmer-Lemeshow", read("hosmer_lemeshow", "Small p: poor calibration.", "χ²")),
        ("Breusch-Pagan", read("breusch_pagan", "Small p: use robust errors.", "χ²")),
        ("Jarque-Bera", read("normality", "Small p: not normal.", "χ²")),
        ("Link test", read("link_test", "Small p: a curve is missing.", "t" if is_linear else "z")),
        ("AUC", read("auc", "Ranking: 0.5 is chance, 1 is perfect.")),
        ("Brier score", read("brier", "Mean squared error; lower is better.")),
        ("McFadden's R²", read("mcfadden_r2", "Share of the null log-likelihood explained.")),
        ("Nagelkerke's R²", read("nagelkerke_r2", "Likelihood gain, scaled to reach 1.")),
        ("Tjur's R²", read("tjur_r2", "Mean prediction of events less the others'.")),
    ]
    if is_known(per := found.get("events_per_coefficient")):
        pairs.append(("Events per slope", f"{per:,.1f}. Of the rarer outcome; under 10 overfits."))
    page: Page = [Facts("diagnostics", [pair for pair in pairs if pair[1]], "Diagnostics")]
    if table := found.get("classification"):
        rows = [
            ("Event", count(table["true_positive"]), count(table["false_negative"]), f"{table['sensitivity']:.1%}"),
            ("No event", count(table["false_positive"]), count(table["true_negative"]), f"{table['specificity']:.1%}"),
        ]
        title = f"Classification at 0.5: {table['accuracy']:.1%} correct"
        page.append(Table("classification", title, ["Observed", "Predicted event", "Predicted none", "Correct"], rows))
    if len(inflation := found.get("variance_inflation", ())) > 1:
        fields = [Field("vif", "VIF", statistic), Field("df", "df", count), Field("per_df", "Per df", statistic)]
        title = "Variance inflation: above 10 per df, a term nearly repeats the others"
        page.append(tabulate("variance_inflation", title, inflation, TERM, fields))
    if worst := found.get("influential"):
        fields = [
            Field("residual", "Residual"),
            Field("leverage", "Leverage"),
            Field("cooks_distance", "Cook's distance"),
        ]
        labels = [word("file", "File")] * (len({row["file"] for row in worst}) > 1) + [word("line", "Line")]
        page.append(
            tabulate(
                "influential", "Most influential rows: check any that stands far above the rest", worst, labels, fields
            )
        )
    return page
