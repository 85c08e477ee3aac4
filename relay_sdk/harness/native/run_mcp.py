"""Becomes the MCP server that a file describes, so that its arguments and secrets are not in a harness's argv."""

import json
import os
import sys

if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:  # noqa: PTH123
        server = json.load(file)
    os.execvpe(server["argv"][0], server["argv"], os.environ | server["env"])
