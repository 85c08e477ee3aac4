"""Runs a command with no inherited variables, a scratch home, and no network but loopback (Linux only).

Where that cannot be arranged the command still runs, and the tests that need it skip with the reason.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
KEPT = ("RELAYLAB_TESTS_STRICT", "RELAYLAB_WIRE_DIR")

if sys.argv[1] == "--inside":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.execv(sys.argv[2], sys.argv[2:])

command = sys.argv[1:]
unshare = [shutil.which("unshare"), "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
if unshare[0] and subprocess.run([*unshare, "true"], check=False).returncode == 0:
    command = [*unshare, sys.executable, __file__, "--inside", *command]
with tempfile.TemporaryDirectory() as home:
    env = {"PATH": os.defpath, "HOME": home, "DO_NOT_TRACK": "1", "AGENT_RELAY_TELEMETRY_DISABLED": "1"}
    env |= {name: os.environ[name] for name in KEPT if name in os.environ}
    sys.exit(subprocess.run(command, env=env, check=False).returncode)
