"""The networks that we train or decode with, and their layers."""
