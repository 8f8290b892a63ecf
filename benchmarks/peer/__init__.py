"""diffusers at the same work as ours. Nothing here imports JAX."""
