"""The summary, in text, HTML, LaTeX and CSV."""
