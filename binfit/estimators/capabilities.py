"""What an estimator can do, and which parts of a request need that. Whatever is not declared is refused."""

from enum import Enum


class Capability(Enum):
    """Each value lists the request features (see `binfit.options.get_features`) that need the capability."""

    COUNTS = "trials formula:counts"
    FREQUENCY_WEIGHTS = "frequency_weights"
    SAMPLING_WEIGHTS = "sampling_weights"
    OFFSET = "formula:offset"
    MULTIPLE_FACTORS = "formula:multiple_absorbed"
    SCORES = "se cluster"
    LEVERAGE = "se=hc2 se=hc3"
    EXPECTED_INFORMATION = "information=expected"
    OBSERVED_INFORMATION = "information=observed"
    DROP_SEPARATED = "drop_separated"
    RESTRICTED_FITS = "ci=profile"
    PROFILE = "profile"
    CRUDE = "crude"
    PREDICTIONS = "command:predict command:effects diagnostics at"
    RESIDUALS = "residuals"
    AT_MEANS = "at_means"
    OUT_OF_SAMPLE = "cv holdout"
    GROUP_EFFECTS = "save_groups"
    # Analyses query these; no request needs them.
    INTERVALS = "query:intervals"
    LIKELIHOOD_RATIO = "query:likelihood_ratio"
    LEAST_SQUARES = "query:least_squares"
    PLAIN_DESIGN = "query:plain_design"  # nothing is absorbed or instrumented

    @property
    def features(self) -> list[str]:
        return self.value.split()
