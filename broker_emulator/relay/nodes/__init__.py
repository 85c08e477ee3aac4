"""Nodes: enrollment, the roster, and the providers on their sockets."""
