"""Simulated benchmark files. Each is written once into a directory, and then reused."""

import gzip
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl


class Shape(NamedTuple):
    rows: int
    numbers: int
    factors: tuple = ()  # pairs of a name and its number of levels
    absorbed: tuple = ()
    intercept: float = -0.7

    @property
    def formula(self):
        terms = [*(f"x{column}" for column in range(self.numbers)), *dict(self.factors)]
        return " | ".join(filter(None, ["y ~ " + " + ".join(terms), " + ".join(dict(self.absorbed))]))


MIXED = (("a", 5), ("b", 12), ("c", 50), ("d", 200))
SHAPES = {
    "small": Shape(2_000, 6, (("g", 4),)),
    "medium": Shape(100_000, 10, (("g", 6),)),
    "tall": Shape(3_000_000, 20),
    "mixed": Shape(2_000_000, 8, MIXED),
    "survey": Shape(5_000_000, 0, (("a", 2), ("b", 5), ("c", 6), ("d", 8), ("e", 50))),
    "wide": Shape(100_000, 300),
    "panel": Shape(1_000_000, 5, absorbed=(("unit", 50_000), ("period", 20))),
    "sixty": Shape(2_000, 59),
    "broad": Shape(100_000, 500),
    "levels": Shape(2_000_000, 4, (("g", 2_000),)),
    "rare": Shape(2_000_000, 8, MIXED[:2], intercept=-9),
    **{f"rows{rows}": Shape(rows, 8, MIXED[:3]) for rows in (1_000, 100_000, 300_000, 3_000_000)},
}


def simulate_frame(shape, seed=1):
    """A logit outcome, on correlated predictors whose scales differ a hundredfold."""
    rng = np.random.default_rng(seed)
    shared = 0.5 * rng.standard_normal(shape.rows)
    eta, columns = np.full(shape.rows, float(shape.intercept)), {}
    for column, slope in enumerate(rng.standard_normal(shape.numbers)):
        values = shared + rng.standard_normal(shape.rows)
        eta += slope / shape.numbers**0.5 * values
        columns[f"x{column}"] = np.round((values + column % 3) * 10 ** (column % 3), 4)
    for name, count in shape.factors + shape.absorbed:
        level = rng.integers(0, count, shape.rows)
        eta += 0.4 * rng.standard_normal(count)[level]
        columns[name] = pl.Series([f"{name}{each:05}" for each in range(count)])[level]
    return pl.DataFrame({"y": (rng.logistic(size=shape.rows) < eta).astype(int), **columns})


def simulate_workers_and_firms():
    """Workers with 2 to 18 rows each, of whom a few move, and only to a neighbouring firm."""
    rng = np.random.default_rng(1)
    worker = np.repeat(np.arange(100_000), rng.integers(2, 19, 100_000))
    firm = worker // 20 + (rng.random(len(worker)) < 0.03)
    x = rng.standard_normal((2, len(worker)))
    eta = x[0] - 0.5 * x[1] + 0.5 * rng.standard_normal(100_000)[worker] + 0.3 * rng.standard_normal(5_001)[firm]
    y = (rng.logistic(size=len(worker)) < eta).astype(int)
    return pl.DataFrame({"y": y, "x0": x[0].round(4), "x1": x[1].round(4), "worker": worker, "firm": firm})


def simulate_separation():
    frame = simulate_frame(Shape(80, 3))
    return frame.with_columns(flag=((pl.col("y") == 1) & (pl.int_range(80) % 3 == 0)).cast(int))


def _write_workload(directory, name, path):
    if name.endswith(".parquet"):
        pl.read_csv(ensure_file(directory, name.removesuffix(".parquet"))).write_parquet(path)
    elif name.endswith(".csv.gz"):
        with (
            ensure_file(directory, name.removesuffix(".csv.gz")).open("rb") as plain,
            gzip.open(path, "wb", 1) as compressed,
        ):
            shutil.copyfileobj(plain, compressed)
    elif name == "huge":  # ten times tall, from the same model
        with ensure_file(directory, "tall").open("rb") as tall, path.open("wb") as huge:
            huge.write(header := tall.readline())
            for _ in range(10):
                tall.seek(len(header))
                shutil.copyfileobj(tall, huge)
    elif name == "sorted":
        simulate_frame(SHAPES["mixed"]).sort("y", "d").write_csv(path)
    elif name == "quoted":
        remark = pl.format('Row {} says "so, and so";\n' + "and more words, " * 12, pl.int_range(pl.len()))
        simulate_frame(Shape(1_000_000, 8, MIXED[:2])).with_columns(remark=remark).write_csv(path)
    elif name == "lone":  # one rare level has no event
        frame = simulate_frame(Shape(1_000_000, 8, MIXED[:2]))
        frame.with_columns(
            b=pl.when((pl.col("y") == 0) & (pl.int_range(pl.len()) % 50_000 == 0)).then(pl.lit("rare")).otherwise("b")
        ).write_csv(path)
    else:
        special = {"firms": simulate_workers_and_firms, "separated": simulate_separation}
        (special[name]() if name in special else simulate_frame(SHAPES[name])).write_csv(path)


def ensure_file(directory, name):
    path = Path(directory) / (name if "." in name else f"{name}.csv")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _write_workload(directory, name, temporary_path := path.with_suffix(".part"))
        temporary_path.rename(path)
    return path
