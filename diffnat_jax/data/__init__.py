"""Image decoding, sources and batching."""
