"""Predictions for new rows, and the effects of terms."""
