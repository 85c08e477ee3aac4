"""Nodes, callers and Bridges at work, while all of them and the emulator are killed and faults are injected."""
