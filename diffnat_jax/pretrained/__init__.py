"""Frozen networks that others have published."""
