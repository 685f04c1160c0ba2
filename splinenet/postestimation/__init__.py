"""Marginal effects, contrasts, simulations and importances of a fitted model."""
