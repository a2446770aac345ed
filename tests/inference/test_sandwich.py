import numpy as np
import pytest

import binfit
from tests.support import assert_close, extract_columns, get_warning_codes, simulate_sample


def test_clusters_stay_aligned_after_rows_are_dropped():
    data, is_kept = simulate_sample(1), np.arange(300) % 7 > 0
    actual = binfit.fit(data | {"x": np.where(is_kept, data["x"], np.nan)}, "y ~ x", cluster="id")
    expected = binfit.fit({name: column[is_kept] for name, column in data.items()}, "y ~ x", cluster="id")
    assert_close(extract_columns(actual.coefficients), extract_columns(expected.coefficients))


def test_one_row_in_each_cluster_is_statas_robust():
    data = simulate_sample(2) | {"id": np.arange(300)}
    actual = binfit.fit(data, "y ~ x + g", model="probit", cluster="id")
    expected = binfit.fit(data, "y ~ x + g", model="probit", se="robust")
    assert_close(extract_columns(actual.coefficients), extract_columns(expected.coefficients))


def test_too_few_clusters_are_reported():
    data = simulate_sample(3) | {"one": [1] * 300}
    assert "few_clusters" in get_warning_codes(binfit.fit(data, "y ~ x", cluster="g"))
    two_way = binfit.fit(data, "y ~ x + z + g + factor(w)", cluster=["g", "w"])
    assert "indefinite_covariance" in get_warning_codes(two_way)
    with pytest.raises(binfit.InputError, match="single cluster"):
        binfit.fit(data, "y ~ x", cluster="one")
    assert binfit.fit(data, "y ~ x + z + w", cluster="g", test="x = z = w = 0").tests["statistic"].item() is None
