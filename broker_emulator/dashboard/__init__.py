"""The web pages at `/`."""
