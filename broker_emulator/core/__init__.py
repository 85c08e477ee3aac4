"""What every emulated service stands on: the store, effects, time, tokens and the journal."""
