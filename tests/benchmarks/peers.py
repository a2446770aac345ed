"""A Python peer's whole job: python peers.py PEER FILE FORMULA. The last line printed is its check value."""

import sys

import polars as pl


def read_pandas_frame(path):
    return pl.read_csv(path).cast({pl.String: pl.Categorical}).to_pandas()


def find_check_index(names):
    """The coefficient that both sides report: that of x0, or of the first factor's second level."""
    return next(index for index, name in enumerate(names) if name == "x0" or "a00001" in name)


def run_statsmodels(path, formula, effects=False):
    from statsmodels.formula.api import logit

    result = logit(formula, read_pandas_frame(path)).fit(disp=False)
    if effects:
        table = result.get_margeff(dummy=True).summary_frame()
        print(table)
        return table.loc["x0", "dy/dx"]
    print(result.summary())
    return result.params["x0"]


def run_glum(path, formula, tolerance=None):
    from glum import GeneralizedLinearRegressor

    frame = read_pandas_frame(path)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.reorder_categories(sorted(frame[name].cat.categories))
    y = frame.pop("y")
    model = GeneralizedLinearRegressor(alpha=0, family="binomial", drop_first=True, robust=False)
    if tolerance:
        model.set_params(gradient_tol=float(tolerance))
    print(model.fit(frame, y, store_covariance_matrix=True).coef_table())
    return model.coef_[find_check_index(model.feature_names_)]


def run_sklearn(path, formula):
    """For numeric files. It gives no standard errors."""
    from sklearn.linear_model import LogisticRegression

    frame = pl.read_csv(path)
    y = frame.drop_in_place("y").to_numpy()
    return LogisticRegression(C=float("inf"), solver="newton-cholesky", tol=1e-8).fit(frame.to_numpy(), y).coef_[0, 0]


def run_read(path, formula):
    """Only the columns that the formula uses, as a floor for any tool."""
    import re

    words = set(re.findall(r"\w+", formula))
    if path.endswith(".parquet"):
        pl.read_parquet(path, columns=[name for name in pl.read_parquet_schema(path) if name in words])
    else:
        pl.read_csv(path, columns=[name for name in pl.read_csv(path, n_rows=1).columns if name in words])


def run_rewrite(path, formula):
    pl.read_csv(path).write_csv("/dev/null")


if __name__ == "__main__":
    peer, *arguments = sys.argv[1:]
    print(run_statsmodels(*arguments, effects=True) if peer == "margeff" else globals()[f"run_{peer}"](*arguments))
