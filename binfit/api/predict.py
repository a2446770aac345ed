"""The predict command: for rows, on a grid, or solving for a probability."""

import os
import shutil
import tempfile
from contextlib import ExitStack

import numpy as np
import polars as pl

from binfit.analysis.grid import Axes, build_grid_frame, complete_axes, format_value, resolve_axes
from binfit.analysis.plot_specs import Panel
from binfit.analysis.predictions import Predictor, describe_shrinkage
from binfit.analysis.reports import GridRow, build_rows
from binfit.api.fitting import build_model_options, fit_formula
from binfit.api.output_files import translate_write_errors
from binfit.api.predict_rows import describe_counts, format_title, get_added_names, predict_rows, write_predictions
from binfit.api.results import Predictions, SolutionsResult, attach_messages
from binfit.api.saved import parse_saved_roles, resolve_model
from binfit.api.session import Session
from binfit.errors import UsageError
from binfit.formula.terms import parse_formula
from binfit.messages import Message
from binfit.model.fitted_model import FittedModel
from binfit.options import PredictOptions, check_rules
from binfit.report.prediction_writer import build_prediction_frame, encode_created_csv, encode_json_rows
lazy from binfit.analysis.result_plots import build_grid_panel
lazy from binfit.analysis.solve import solve_for_probability
lazy from binfit.model.published import build_published_model
lazy from binfit.report.effects_page import build_solutions_page

_GRID_PREVIEW_ROWS = 200


def run_predict(session: Session, options: PredictOptions) -> Predictions:
    has_rows = not (options.at or options.solve)
    if session.inputs and not has_rows and (options.from_ is not None or options.coefficients):
        raise UsageError(
            "With a saved or published model, <option:at> and <option:solve> use no <option:data>. Remove it; or to "
            "set a variable in every row and average, use binfit effects <option:predictions> <option:at>."
        )
    if session.output.is_directory and not has_rows:
        raise UsageError("A grid is written to one file, not to a directory.")
    if options.scheduler and has_rows and not session.output.is_directory:
        raise UsageError(
            "On a cluster, each worker writes its own part. Name a shared directory: <option:output=scored/>"
        )
    if options.table not in (None, "solutions" if options.solve else "predictions"):
        raise UsageError("predict has only one table. Remove <option:table>.")
    with ExitStack() as stack:
        if has_rows and options.formula and not options.coefficients:
            _copy_pipes(session, stack)
        model, messages = _get_model(session, options)
        axes = resolve_axes(options.at, model.spec.variables)
        if options.solve:
            analysis = solve_for_probability(model, options.solve, options.probability, axes, options.level)
            result = SolutionsResult(
                analysis.report, [*messages, *analysis.messages], build_solutions_page, "solutions"
            )
            return attach_messages(session.write_result(result).solutions, result.messages)
        roles = parse_saved_roles(session, model) if options.residuals else None
        predictor = Predictor(
            model,
            options.level,
            options.scale,
            not options.no_intervals,
            options.threshold,
            options.unseen == "missing",
            roles,
        )
        if model.absorbed and not options.no_intervals:
            messages.append(Message("no_intervals", "With absorbed effects, predictions have no intervals."))
        return (
            predict_rows(session, options, predictor, messages)
            if has_rows
            else _predict_grid(session, options, predictor, axes, messages)
        )


def _copy_pipes(session: Session, stack: ExitStack) -> None:
    """A pipe is read once to fit and once to predict, so it is copied to an unnamed temporary file."""
    copies = {}
    for path in (item for item in session.inputs if isinstance(item, str)):
        if path == "-" or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))):
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - the stack closes it
            with (
                translate_write_errors(f"a temporary copy of {path}"),
                open(0 if path == "-" else path, "rb", closefd=path != "-") as pipe,
            ):
                shutil.copyfileobj(pipe, copy)
                copy.flush()
            copies[path] = copy.fileno()
    session.read_options = session.read_options._replace(copies=copies)


def _get_model(session: Session, options: PredictOptions) -> tuple[FittedModel, list[Message]]:
    if options.coefficients and options.formula:
        check_rules(options.command, {*options.features, f"fitted={options.model}"})
        return build_published_model(parse_formula(options.formula), options.model, options.coefficients), []
    if options.from_ is not None:
        model = resolve_model(session, options.from_)
        return model, [*model.warnings, *describe_shrinkage(model)]
    fit = fit_formula(session, options.formula, build_model_options(session, options.model))
    return fit.model, [*fit.messages, *describe_shrinkage(fit.model)]


def _predict_grid(
    session: Session, options: PredictOptions, predictor: Predictor, axes: Axes, messages: list[Message]
) -> Predictions:
    spec = predictor.model.spec
    frame, axes = build_grid_frame(spec, axes), complete_axes(spec, axes)
    columns, counts = predictor.predict_frame(frame)
    grid_columns, stride = [], frame.row_count
    for name, values in axes.items():
        cells = [format_value(spec.kinds[name], value) for value in values]
        cells = [str(cell) for cell in cells] if any(isinstance(cell, str) for cell in cells) else cells
        stride //= len(values)
        grid_columns.append(
            pl.Series(name, cells, strict=False).gather(np.arange(frame.row_count) // stride % len(values))
        )
    table = pl.DataFrame([*grid_columns, *build_prediction_frame(columns, get_added_names(options, predictor, axes))])

    def build_panels() -> list[Panel]:
        plotted = {key: values for key, values in columns.items() if key != "class"}
        rows, title = (
            build_rows(GridRow, {"at": pl.DataFrame(grid_columns).to_dicts(), **plotted}),
            format_title(predictor),
        )
        date_names = [name for name in axes if spec.kinds[name] == "date"]
        return [build_grid_panel(title, title.removeprefix("Predicted "), rows, "prediction", date_names)]

    text_plot, output, messages = (
        session.draw_plot(build_panels),
        session.output,
        messages + describe_counts(predictor, counts),
    )
    if session.console or output.path:
        chunk: bytes | pl.DataFrame = table
        if output.format in ("csv", "json"):
            chunk = (
                encode_json_rows(table)
                if output.format == "json"
                else encode_created_csv(table, output.choose_separator())
            )
        write_predictions(
            session, predictor, iter([chunk]), lambda: messages, lambda: (table.head(_GRID_PREVIEW_ROWS), table.height)
        )
    session.files.commit_files()
    session.finish_output(text_plot, messages)
    return attach_messages(table, messages)
