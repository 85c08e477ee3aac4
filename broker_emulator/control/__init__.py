"""The control API, `/_emulator`: what a test may do that a client of the hosted service may not."""
