"""Networks, and their weights in the formats of diffusers and transformers."""
