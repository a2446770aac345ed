import pytest
from scipy import stats

from binfit.inference.distributions import compute_chi_squared_tail, compute_critical_value, compute_f_tail

RESIDUAL = [1, 2, 7, 30, 999, 2_001, 90_000, 200_000, 3_000_000]


@pytest.mark.parametrize("df", [1, 2, 5, 300, 4_999])
def test_tails_equal_scipys(df):
    for ratio in (1e-9, 0.3, 1, 1.1, 2.9, 3.1, 10, 100):
        assert compute_chi_squared_tail(ratio * df, df) == pytest.approx(
            stats.chi2.sf(ratio * df, df), rel=1e-9, abs=1e-300
        )
        for residual in RESIDUAL:
            assert compute_f_tail(ratio, df, residual) == pytest.approx(
                stats.f.sf(ratio, df, residual), rel=1e-7, abs=1e-250
            )


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 0.999999])
def test_critical_values_equal_scipys(level):
    for df in RESIDUAL:
        assert compute_critical_value(level, df) == pytest.approx(stats.t.isf((1 - level) / 2, df), rel=1e-10)
