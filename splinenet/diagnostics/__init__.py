"""Statistics of a fit that need its training rows."""
