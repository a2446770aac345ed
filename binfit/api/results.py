"""What the Python functions return. A result has one attribute for each key of its JSON."""

import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl
from msgspec import Struct, structs, to_builtins

from binfit.analysis.reports import BetaPrior, Diagnostics, Holdout
from binfit.api.output import PAGE_RENDERERS, plan_path
from binfit.api.output_files import OutputFiles, check_output_path
from binfit.converters import to_path
from binfit.errors import UsageError, quote_text, suggest_choice
from binfit.messages import Message, WarningRecord, list_warnings
from binfit.model.fitted_model import FittedModel, Settings
from binfit.model.saved_model import CovarianceTable, SavedState
from binfit.model.statistics import Statistics
from binfit.report.exports import choose_table, to_csv, to_document, to_json
from binfit.report.page import Page, Text, append_messages
lazy from binfit.report.html import render_html


class Result:
    """A table is a polars DataFrame, and a null or absent value is None. It holds no rows of the data."""

    def __init__(
        self, report: Struct, messages: Sequence[Message], build_page: Callable[[Any], Page], main_table: str
    ) -> None:
        self._report, self._build_page, self._main_table = report, build_page, main_table
        self.messages = tuple(dict.fromkeys(messages))
        self.notes: list[str] = [message.text for message in self.messages]
        self.warnings: list[WarningRecord] = list_warnings(self.messages)

    if not TYPE_CHECKING:  # so that a type checker reports a misspelled attribute

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or name not in self._report.__struct_fields__:
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
            value = getattr(self._report, name)
            setattr(self, name, value if name in ("covariance", "state") else _to_attribute(value))
            return getattr(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._report.__struct_fields__]

    def to_dict(self) -> dict[str, Any]:
        """The command's JSON."""
        return to_document(self._report, self.messages)

    def to_page(self, table: str | None = None) -> Page:
        page = self._build_page(self._report)
        return (
            [choose_table({block.name: block for block in page if not isinstance(block, Text)}, table)]
            if table
            else page
        )

    def render(self, format: str = "table", table: str | None = None, separator: str = ",") -> str:
        """As `format` (table, csv, json, markdown or latex): everything, or only the named `table`."""
        if format == "json" and not table:
            return to_json(self.to_dict())
        if format == "csv":
            return to_csv(self._report, table or self._main_table, separator)
        if format == "json":
            raise UsageError("<option:table> cannot be used with JSON, which holds every table.")
        if format not in PAGE_RENDERERS:
            raise UsageError(
                f"<option:format> cannot be {quote_text(format)}. "
                f"{suggest_choice(format, ['csv', 'json', *PAGE_RENDERERS])}"
            )
        return PAGE_RENDERERS[format](append_messages(self.to_page(table), self.messages))

    def save(self, path: str | os.PathLike[str], table: str | None = None) -> None:
        """Write to `path`, whole or not at all, in the format of its extension. Raises InputError."""
        plan, files = plan_path(path := to_path(path), None, "json"), OutputFiles()
        check_output_path(path, ())
        try:
            files.write_file(path, self.render(plan.format, table, plan.choose_separator()).encode(errors="replace"))
            files.commit_files()
        finally:
            files.discard_files()

    def __repr__(self) -> str:
        return self.render().removesuffix("\n")

    def _repr_html_(self) -> str:
        return render_html(append_messages(self.to_page(), self.messages))


def _to_attribute(value: Any) -> Any:
    if isinstance(value, list):
        frame = pl.DataFrame(
            to_builtins(value, enc_hook=lambda scalar: scalar.item()), infer_schema_length=None, strict=False
        )
        return frame.with_columns(pl.col(pl.Null).cast(pl.Float64)).fill_nan(None)
    if isinstance(value, Struct):
        return structs.replace(value, **{name: _to_attribute(field) for name, field in structs.asdict(value).items()})
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


class ModelResult(Result):
    """A result that is also a saved model."""

    fitted_model: FittedModel | None = None  # None for a proportion
    format_version: int
    binfit_version: str
    model: str
    estimator: str
    formula: str
    outcome: str
    event: str | None
    reference_levels: dict[str, str]
    settings: Settings
    level: float
    coefficients: pl.DataFrame
    statistics: Statistics
    covariance: CovarianceTable
    state: SavedState


class FitResult(ModelResult):
    ci: str
    instrument_tests: pl.DataFrame | None
    tests: pl.DataFrame | None
    anova: pl.DataFrame | None
    crude: pl.DataFrame | None
    profile: pl.DataFrame | None
    diagnostics: Diagnostics | None


class PosteriorResult(ModelResult):
    """Of a regression, which has `priors`; of a proportion, which has `prior`; or of a known `theta`."""

    posterior: pl.DataFrame
    priors: pl.DataFrame
    prior: BetaPrior
    method: str
    above: float | None
    theta: float
    grid: pl.DataFrame | None
    predictive: pl.DataFrame | None
    differences: pl.DataFrame | None


class EffectsResult(Result):
    model: str
    estimator: str
    formula: str
    outcome: str
    event: str | None
    settings: Settings
    scale: str
    at_means: bool
    level: float
    n: int
    effects: pl.DataFrame
    groups: pl.DataFrame | None


class CompareResult(Result):
    outcome: str
    event: str | None
    level: float
    models: pl.DataFrame
    coefficients: pl.DataFrame
    effects: pl.DataFrame
    tests: pl.DataFrame
    agreement: pl.DataFrame
    scored_n: int | None
    exponentiate: bool
    folds: int | None
    holdout: Holdout | None
    predictions: pl.DataFrame | None


class SolutionsResult(Result):
    solutions: pl.DataFrame


class Predictions(pl.DataFrame):
    """A DataFrame with the notes and warnings of the call that made it."""

    notes: Sequence[str] = ()
    warnings: Sequence[WarningRecord] = ()


def attach_messages(frame: pl.DataFrame, messages: Sequence[Message]) -> Predictions:
    predictions = Predictions(frame)
    predictions.notes, predictions.warnings = (
        [message.text for message in dict.fromkeys(messages)],
        list_warnings(messages),
    )
    return predictions
