"""Recipes: each `get_config()` is a few lines over `base`."""
