"""Write the files of sample_data that are simulated or rebuilt from counts: python tests/simulate_samples.py"""

from pathlib import Path

import numpy as np
import polars as pl


def build_protest(_rng):
    cells = {(1, 0): 741, (0, 0): 1784 - 741, (1, 1): 527, (0, 1): 1816 - 527}
    support, violent = np.repeat(list(cells), list(cells.values()), axis=0).T
    return {"support_protest": support, "VIOLENT": violent}


def simulate_lead(rng):
    soil = np.clip(rng.lognormal(6.1, 0.8, 600), 20, 4_000).round().astype(int)
    return {"high": (rng.logistic(size=600) < -1.516 + 0.0027 * soil).astype(int), "lead": soil}


def simulate_subscription(rng):
    fee = rng.integers(14, 33, 1_000)
    return {"purchase": (rng.random(1_000) < 1.65 - 0.05 * fee).astype(int), "fee": fee}


def simulate_survey(rng):
    rows = 1_500
    age, income = rng.integers(18, 86, rows), np.round(rng.lognormal(10.7, 0.6, rows), -2).astype(int)
    party, education = rng.choice(3, rows, p=[0.36, 0.3, 0.34]), rng.choice(3, rows, p=[0.35, 0.15, 0.5])
    female, district = rng.integers(0, 2, rows), rng.integers(1, 41, rows)
    eta = -3.2 + 0.12 * age - 0.0009 * age**2 + 0.5 * np.log(income / 44_000) + 0.15 * female
    eta += (
        np.array([0.3, -0.6, 0.35])[party]
        + np.array([0.3, 0.7, -0.2])[education]
        + 0.3 * rng.standard_normal(41)[district]
    )
    columns = {
        "voted": np.where(rng.logistic(size=rows) < eta, "yes", "no"),
        "age": age,
        "female": female,
        "party": pl.Series(["Democrat", "Independent", "Republican"])[party],
        "education": pl.Series(["college", "graduate", "school"])[education],
        "income": pl.Series(income).scatter(rng.choice(rows, 70, replace=False), None),
        "district": district,
        "weight": rng.lognormal(0, 0.4, rows).round(3),
    }
    return columns | {"education": columns["education"].scatter(rng.choice(rows, 18, replace=False), None)}


def simulate_panel(rng):
    person, year = np.divmod(np.arange(300 * 12), 12)
    taste = rng.standard_normal(300)[person]
    wage = 0.5 * taste + rng.standard_normal(len(person))
    married = (rng.integers(-4, 18, 300)[person] <= year).astype(int)
    union = rng.logistic(size=len(person)) < -0.5 + taste + 0.8 * wage + 0.4 * married - 0.04 * year
    return {
        "person": person + 1,
        "year": year + 2010,
        "union": union.astype(int),
        "wage": wage.round(3),
        "married": married,
    }


def simulate_training(rng):
    rows = 2_000
    age, distance, voucher = rng.integers(20, 60, rows), rng.uniform(0, 30, rows).round(1), rng.integers(0, 2, rows)
    drive, luck = rng.standard_normal((2, rows))
    hours = (45 - 0.6 * distance + 8 * voucher + 8 * drive).round(1)
    employed = 0.03 * (hours - 40) - 0.02 * (age - 40) + 0.5 * drive + 0.75**0.5 * luck > 0
    return {"employed": employed.astype(int), "hours": hours, "age": age, "distance": distance, "voucher": voucher}


# Each function, with its seed.
SAMPLES = {
    build_protest: 1,
    simulate_lead: 88,
    simulate_subscription: 26,
    simulate_survey: 1,
    simulate_panel: 1,
    simulate_training: 1,
}

if __name__ == "__main__":
    for sample, seed in SAMPLES.items():
        path = Path(__file__).parent.parent / "sample_data" / f"{sample.__name__.partition('_')[2]}.csv"
        pl.DataFrame(sample(np.random.default_rng(seed))).write_csv(path)
