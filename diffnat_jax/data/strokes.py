"""Stroke paintings from photos, as guides for SDEdit."""

from PIL import Image, ImageFilter


def stroke_painting(image: Image.Image, colours: int) -> Image.Image:
    """Flattens the texture with a median filter, then keeps a few colours, found by k-means."""
    smooth = image.filter(ImageFilter.MedianFilter(2 * max(1, round(min(image.size) / 48)) + 1))
    return smooth.quantize(colours, kmeans=1, dither=Image.Dither.NONE).convert("RGB")
