"""Estimators with absorbed fixed effects."""
