"""The design matrix as an operator: its blocks, its sizes and its passes over the rows."""
