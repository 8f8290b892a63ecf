"""Getting weights: the hub, downloads and file formats."""
