"""Priors, samplers and their diagnostics."""
