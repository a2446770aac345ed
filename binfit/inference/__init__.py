"""Covariance, the delta method and tests."""
