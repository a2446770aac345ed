"""Binary-outcome models for CSV files and DataFrames. The numerical libraries load on first use."""

lazy from binfit.api.functions import compare, effects, fit, posterior, predict
lazy from binfit.api.results import CompareResult, EffectsResult, FitResult, PosteriorResult, Predictions
lazy from binfit.errors import BinfitError, EstimationError, InputError
lazy from binfit.model.fitted_model import FittedModel
lazy from binfit.model.serialization import load_model

__version__ = "0.1.0"

__all__ = [
    "BinfitError",
    "CompareResult",
    "EffectsResult",
    "EstimationError",
    "FitResult",
    "FittedModel",
    "InputError",
    "PosteriorResult",
    "Predictions",
    "compare",
    "effects",
    "fit",
    "load_model",
    "posterior",
    "predict",
]
