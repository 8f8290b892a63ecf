"""Drawing images from a model: sampling, upscaling and previews."""
