"""Teaching Stable Diffusion one subject from a few photos."""
