"""Comparisons with stored output of mgcv."""
