"""Turning a slide's pixels into one cached embedding a cell."""
