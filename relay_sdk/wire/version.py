"""The release of Relay Lab, as its nodes and its emulator report it."""

VERSION = "0.2.0"
