"""Estimators with instrumental variables."""
