"""Saved models. docs/saving.md specifies the file."""
