"""Figures, and the page that compares runs."""
