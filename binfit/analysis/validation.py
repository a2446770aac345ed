"""Cross-validation: stratified folds that do not split clusters, with the design spec learned again in each."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from binfit.analysis.folds import FoldAssignment, assign_cluster_folds, assign_row_folds, select_fold
from binfit.analysis.predictions import predict_mean
from binfit.arrays import BoolArray, FloatArray
from binfit.design.build import find_defined_rows
from binfit.design.groups import learn_grouping
from binfit.design.learn import learn_spec
from binfit.design.observations import Observations
from binfit.design.sample import Sample
from binfit.errors import BinfitError, InputError, UsageError, format_count
from binfit.estimators.base import ModelData, ModelOptions
from binfit.execution.store import PartitionStore
from binfit.messages import Message
from binfit.model.fit import fit_model
from binfit.model.fitted_model import FittedModel


class PredictionBlock(NamedTuple):
    predictions: FloatArray  # one row for each model
    y: FloatArray
    weight: FloatArray
    counts: FloatArray


def predict_block(models: Sequence[FittedModel], observations: Observations) -> PredictionBlock:
    predictions = np.array([predict_mean(model, model.build_block(observations)) for model in models])
    counts = observations._replace(sampling_weights=None).weights
    return PredictionBlock(predictions, observations.y, observations.weights, counts)


def find_predictable_rows(models: Sequence[FittedModel], observations: Observations) -> BoolArray:
    frame, mask = observations.frame, np.ones(observations.frame.row_count, bool)
    for model in models:
        mask &= find_defined_rows(model.spec, frame)
        mask[mask] = model.find_predictable_rows(frame if mask.all() else frame.take_rows(np.flatnonzero(mask)))
    return mask


def cross_validate(
    models: Sequence[FittedModel], options: Sequence[ModelOptions], sample: Sample, fold_count: int, seed: int
) -> tuple[PartitionStore[PredictionBlock], list[Message]]:
    """The out-of-fold prediction of every observation."""
    sample, clusters = sample.expand_counts(), options[0].roles.groups
    if len(clusters) > 1:
        raise UsageError("<option:cv> assigns whole clusters to folds, so it supports only one <option:cluster>.")
    if sample.outcome.kind == "counts":
        sample = sample._replace(outcome=sample.outcome._replace(kind="binary"))
    if fold_count > sample.n:
        raise UsageError(f"<option:cv={fold_count}> is more than the {format_count(sample.n, 'row')}.")
    if clusters:
        folds = assign_cluster_folds(sample, learn_grouping(clusters[0], sample), fold_count, seed)
    else:
        folds = assign_row_folds(sample, fold_count, seed)
    fold_models = []
    for fold in range(fold_count):
        sample.observations.executor.report_progress("Cross-validating", fold / fold_count)
        try:
            select_rows = partial(select_fold, fold, False)
            fold_models.append(_refit_models(models, options, sample.with_observations(folds.map_cached(select_rows))))
        except BinfitError as error:
            error.add_context(f"Without fold {fold + 1} of {fold_count}: ")
            raise
    predictions = folds.map_cached(partial(_predict_out_of_fold, fold_models))
    if (dropped := sample.n - predictions.sum(lambda block: float(block.counts.sum()))) > 0.5 * sample.n:
        raise InputError("Most held-out rows have a level that their training folds lack. Merge levels.", "no_rows")
    text = f"Cross-validation excludes {format_count(dropped, 'row')} with a level or region that the other folds lack."
    return predictions, [Message("dropped_rows", text)] if dropped else []


def _refit_models(models: Sequence[FittedModel], options: Sequence[ModelOptions], sample: Sample) -> list[FittedModel]:
    data_by_formula, refitted = dict[str, ModelData](), []
    for model, original in zip(models, options, strict=True):
        if (formula := model.spec.formula).text not in data_by_formula:
            data_by_formula[formula.text] = ModelData(learn_spec(formula, sample), sample)
        data = data_by_formula[formula.text]
        start = model.coefficients if data.spec.columns == model.spec.columns else None
        classical = replace(original, se="classical", roles=original.roles._replace(groups=()), features=frozenset())
        refitted.append(replace(fit_model(data, classical, start).model, bread=None))
    return refitted


def _predict_out_of_fold(fold_models: Sequence[Sequence[FittedModel]], assignment: FoldAssignment) -> PredictionBlock:
    blocks = []
    for fold, models in enumerate(fold_models):
        rows = select_fold(fold, True, assignment)
        blocks.append(predict_block(models, rows.take_rows(np.flatnonzero(find_predictable_rows(models, rows)))))
    return PredictionBlock(*(np.concatenate(arrays, axis=-1) for arrays in zip(*blocks)))
