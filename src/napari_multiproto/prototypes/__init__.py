"""Classifying tiles by their nearest k-means prototype."""
