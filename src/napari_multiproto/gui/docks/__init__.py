"""The docks that open beside the main one, and share its slide."""
