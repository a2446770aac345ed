"""The design spec, transforms, factor coding and design blocks."""
