"""Harnesses that are driven through their own command line, with one process for each turn."""
