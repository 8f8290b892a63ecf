"""The quality study behind docs/results.md."""
