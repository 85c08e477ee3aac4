"""The workspace event stream, and the observer tokens that read it."""
