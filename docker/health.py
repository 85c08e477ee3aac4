"""The image's health check. It runs every other second, so it imports no HTTP client."""

import os
import socket

port = int(os.environ.get("BROKER_EMULATOR_PORT") or 8787)
try:
    with socket.create_connection(("127.0.0.1", port), timeout=4) as emulator:
        emulator.sendall(b"GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n")
        status = emulator.makefile("rb").readline().decode("latin-1").strip()
except OSError as error:
    status = str(error)
if status.split()[1:2] != ["200"]:
    raise SystemExit(f"GET /health on port {port}: {status}")
