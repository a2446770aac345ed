"""Estimators: from a sample and a design to an estimate."""
