"""Generates what the replicas must agree on before any of them starts. What is there already is kept."""

import json
import secrets
from pathlib import Path

from handover import WORKSPACE_KEY, hand_over


def keep(path: Path, prefix: str = "") -> str:
    if not path.exists():
        hand_over(path, prefix + secrets.token_hex(16))
    return path.read_text()


keep(Path("/keys/database/password"))
keep(Path("/keys/replica/admin-token"), "em_admin_")
workspace = {"name": "shared", "api_key": keep(WORKSPACE_KEY, "rk_live_")}
hand_over(Path("/keys/replica/seed.json"), json.dumps({"workspaces": [workspace]}))
