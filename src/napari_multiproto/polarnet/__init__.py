"""Pixel segmentation with polar pooling, after Chan's PolarNet."""
