"""The dock's steps, from top to bottom."""
