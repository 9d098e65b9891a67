"""Slides to try the plugin on, each with example strokes."""
