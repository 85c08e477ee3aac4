"""The daemon: sends heartbeats, claims commands, supervises runners, and reports what became of each."""
