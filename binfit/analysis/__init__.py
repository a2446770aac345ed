"""Questions put to a model, answered as tidy tables."""
