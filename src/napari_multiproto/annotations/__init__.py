"""Classes, the user's marks, and the files they come from."""
