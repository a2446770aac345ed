"""Block matrices, Cholesky factors and grouped sums."""
