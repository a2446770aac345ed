"""binfit against R. r_answers.R writes r_answers.json, which names the versions and each case's R call."""

import pytest

from tests.support import R_ANSWERS


def assert_matches(actual, expected, tolerance):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(actual[key], value, tolerance)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_matches(actual_item, expected_item, tolerance)
    else:
        assert expected is not None
        assert actual == pytest.approx(expected, rel=tolerance, abs=0)


@pytest.mark.parametrize("case", R_ANSWERS["cases"], ids=lambda case: case["call"])
def test_result_matches_r(cli, case):
    assert_matches(cli.get_json(case["call"]), case["expected"], case["tolerance"])
