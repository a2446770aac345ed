"""Parse formulas into terms and expressions with source spans, independently of the data."""
