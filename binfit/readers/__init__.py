"""Data sources: files and DataFrames to typed row batches."""
