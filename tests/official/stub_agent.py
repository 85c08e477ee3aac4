"""An agent for the official broker's terminal: it says that it is ready, and notes each message in a file."""

import sys
from pathlib import Path

print("->pty:ready", flush=True)
for line in sys.stdin:
    if "Relay message from" in line:
        with Path(sys.argv[1]).open("a") as heard:
            heard.write(line)
        print("done\n> ", end="", flush=True)
