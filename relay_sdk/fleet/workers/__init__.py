"""The workers that a node runs."""
