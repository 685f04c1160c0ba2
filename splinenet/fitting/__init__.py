"""From a design and a source of rows to a `Fit`."""
