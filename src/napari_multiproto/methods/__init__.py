"""The ways to classify a slide, each as the same three operations."""
