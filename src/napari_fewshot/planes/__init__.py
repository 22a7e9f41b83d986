"""Segmenting microscopy plane by plane."""
