"""Timings. Run each from the checkout as `python -m benchmarks.NAME`, with nothing else running."""
