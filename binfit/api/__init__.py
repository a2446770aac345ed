"""The commands as functions: typed options in, typed results out. Nothing here prints."""
