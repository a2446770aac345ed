"""Newton's method and linear constraints."""
