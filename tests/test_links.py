import mpmath
import numpy as np
import pytest

from binfit.links import LINKS

CDFS = {
    "logit": lambda x: 1 / (1 + mpmath.exp(-x)),
    "probit": mpmath.ncdf,
    "cloglog": lambda x: -mpmath.expm1(-mpmath.exp(x)),
}
SURVIVAL_FUNCTIONS = {
    "logit": lambda x: 1 / (1 + mpmath.exp(x)),
    "probit": lambda x: mpmath.ncdf(-x),
    "cloglog": lambda x: mpmath.exp(-mpmath.exp(x)),
}


@pytest.mark.parametrize("name", CDFS)
@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_tails_agree_with_high_precision(name, sign):
    points = [-300.0, -45.0, -31.0, -12.0, -1.0, 0.3, 2.0, 5.0]
    points = points if sign > 0 else [-point for point in points]
    with mpmath.workdps(120), np.errstate(all="ignore"):

        def compute_log_probability(x):
            return mpmath.log((CDFS if sign > 0 else SURVIVAL_FUNCTIONS)[name](x))

        points = [point for point in points if name != "cloglog" or -100 < point < 50]
        expected = [
            [
                compute_log_probability(x),
                mpmath.diff(compute_log_probability, x),
                -mpmath.diff(compute_log_probability, x, 2),
            ]
            for x in map(mpmath.mpf, points)
        ]
        actual = np.transpose(LINKS[name].likelihood_terms(np.array(points), sign))
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=1e-9, atol=1e-100)
