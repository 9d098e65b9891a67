"""Why each answer was given, and how far to trust it."""
