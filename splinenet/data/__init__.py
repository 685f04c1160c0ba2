"""Row sources, and the summaries computed in one pass over them."""
