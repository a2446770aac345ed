"""The fitted model, its file, and the choice of estimator."""
