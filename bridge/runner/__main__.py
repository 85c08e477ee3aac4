"""python -m bridge.runner RUN_ID NONCE DESCRIPTOR. The first two are there so that a daemon can know this process."""

import os
import sys


def main() -> int:
    _, nonce, descriptor = sys.argv[1:]
    # The daemon writes only once it has journaled this process. If it dies first, nothing starts.
    with os.fdopen(int(descriptor), "rb") as pipe:
        brief = pipe.read()
    if not brief.endswith(b"\n"):
        return 1
    from bridge.runner.life import run

    return run(brief, nonce)


if __name__ == "__main__":
    sys.exit(main())
