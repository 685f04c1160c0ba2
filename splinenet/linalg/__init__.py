"""Factorizations and rank detection."""
