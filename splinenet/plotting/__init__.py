"""Pictures of terms and of residuals. Only `occupancy` may be imported before one is drawn."""
