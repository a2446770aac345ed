"""Bias and 95% coverage of the panel and instrument estimators: python tests/benchmarks/monte_carlo.py [--runs 400]

Panels have 200 units. The slope is 1, and x is correlated with the units' and periods' effects.
"""

import argparse
import contextlib
import json
import shlex
import tempfile

import numpy as np
import polars as pl
from scipy.stats import norm

from binfit.cli.main import run
from binfit.estimators.fixed_effects import binomial

UNITS = 200
PERIODS = (2, 3, 5, 8, 20)
PANELS = {
    "logit, one factor: conditional": ("logit", "unit", "conditional"),
    "probit, one factor: corrected": ("probit", "unit", "corrected"),
    "logit, two factors: corrected": ("logit", "unit + period", "corrected"),
    "probit, two factors: corrected": ("probit", "unit + period", "corrected"),
    "probit, one factor: uncorrected": ("probit", "unit", "uncorrected"),
}


def compute_interval(call, table):
    if run(shlex.split(f"{call} -q -o result.json")):
        return [np.nan] * 3
    with open("result.json", encoding="utf-8") as file:
        row = json.load(file)[table][-1]
    return [row["estimate"], row["conf_low"], row["conf_high"]]


def format_cell(results, truth):
    estimate, low, high = np.array(results, float).T
    is_set = ~np.isnan(low)
    return f"{np.mean((estimate / truth)[is_set]) - 1:+.1%}, {np.mean(((low < truth) & (truth < high))[is_set]):.0%}"


def simulate_panel(rng, periods, link, two_way, intercept=0.0, units=UNITS):
    """Writes the rows, and returns their true average slope."""
    unit, period = np.divmod(np.arange(units * periods), periods)
    effects = 0.7 * rng.standard_normal(units)[unit] + two_way * 0.3 * rng.standard_normal(periods)[period]
    x = 0.5 * effects + 0.7 * rng.standard_normal(len(unit))
    noise = rng.logistic(size=len(x)) if link == "logit" else rng.standard_normal(len(x))
    pl.DataFrame({"y": (noise < intercept + x + effects) * 1, "x": x, "unit": unit, "period": period}).write_csv(
        "rows.csv"
    )
    return norm.pdf(intercept + x + effects).mean()


def simulate_panels(runs):
    binomial.MIN_CORRECTED_GROUP_SIZE = 0  # to show why the limit is where it is
    print("| Periods |", " | ".join(map(str, PERIODS)), "|")
    for name, (link, factors, method) in PANELS.items():
        slopes, effects, rng = [], [], np.random.default_rng(1)
        call = f"rows.csv -f 'y ~ x | {factors}' -m {link} --fe-method {method}"
        for periods in PERIODS:
            fits, averages, truths = [], [], []
            for _ in range(runs):
                truths.append(simulate_panel(rng, periods, link, "+" in factors))
                fits.append(compute_interval(f"fit {call}", "coefficients"))
                averages += (
                    [compute_interval(f"effects {call}", "effects")] if (link, factors) == ("probit", "unit") else []
                )
            slopes.append(format_cell(fits, 1))
            effects += [format_cell(averages, np.array(truths))] if averages else []
        print(f"| {name} |", " | ".join(slopes), "|", flush=True)
        if effects:
            print("| its average effect |", " | ".join(effects), "|", flush=True)


def simulate_rare_outcomes(runs):
    """A corrected probit's average effect on 1,000 units, of which few have an event."""
    print("| Intercept, periods | Informative groups | Classical | Clustered by unit | Clustered: no standard error |")
    for intercept, periods in ((0, 8), (-2, 8), (-3, 8), (-3, 20)):
        rng, truths, fractions, results = np.random.default_rng(1), [], [], {"": [], "--cluster unit": []}
        for _ in range(runs):
            truths.append(simulate_panel(rng, periods, "probit", False, intercept, 1_000))
            fractions.append((pl.read_csv("rows.csv").group_by("unit").agg(pl.var("y"))["y"] > 0).mean())
            for errors, intervals in results.items():
                intervals.append(compute_interval(f"effects rows.csv -f 'y ~ x | unit' -m probit {errors}", "effects"))
        cells = [format_cell(intervals, np.array(truths)) for intervals in results.values()]
        nulls = np.mean([low is None for _, low, _ in results["--cluster unit"]])
        print(f"| {intercept}, {periods} | {np.mean(fractions):.0%} | {' | '.join(cells)} | {nulls:.0%} |", flush=True)


def simulate_instruments(runs):
    """2,000 rows, two instruments, and errors correlated at 0.5."""
    rng, calls = np.random.default_rng(1), {"ols": "latent", "lpm": "y", "probit": "y"}
    results = {model: [] for model in calls}
    for _ in range(runs):
        a, b, v, rest = rng.standard_normal((4, 2_000))
        x = 0.4 * a + 0.4 * b + v
        latent = 0.5 * x + 0.5 * v + 0.75**0.5 * rest
        pl.DataFrame({"y": (latent > 0) * 1, "latent": latent, "x": x, "a": a, "b": b}).write_csv("rows.csv")
        for model, outcome in calls.items():
            results[model].append(
                compute_interval(f"fit rows.csv -f '{outcome} ~ 1 | x ~ a + b' -m {model}", "coefficients")
            )
    # With normal instruments, the LPM estimates the slope times the latent outcome's density at 0.
    truths = {"ols": 0.5, "lpm": 0.5 * norm.pdf(0, scale=(0.25 * 0.32 + 1 + 0.75) ** 0.5), "probit": 0.5}
    for model, truth in truths.items():
        print(f"| {model} with instruments | {format_cell(results[model], truth)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    count = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        simulate_panels(count)
        simulate_rare_outcomes(count)
        simulate_instruments(25 * count)  # they are quick
