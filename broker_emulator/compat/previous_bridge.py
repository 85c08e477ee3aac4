"""A Bridge client of the previous generation: no health, no held claims, and completion under the lease.

It runs as a script, and shares no code with our Bridge. It starts and stops an agent's process, and talks to none.
"""

import json
import os
import subprocess
import time
import urllib.error
import urllib.request
from typing import Any

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Client:
    def __init__(self, url: str, code: str) -> None:
        self.url, self.token = url, ""
        about = {"install_id": os.urandom(8).hex(), "name": "previous", "platform": "any", "version": "0"}
        self.token = self.post("enroll", {"code": code, **about})["token"]
        self.runs: dict[str, subprocess.Popen[bytes]] = {}
        self.done: set[str] = set()

    def post(self, path: str, body: dict[str, Any]) -> Any:
        headers = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}
        request = urllib.request.Request(f"{self.url}/api/bridge/{path}", json.dumps(body).encode(), headers)
        with _DIRECT.open(request, timeout=15) as response:
            return json.load(response)

    def carry_out(self, command: dict[str, Any]) -> None:
        if command["type"] == "start_agent":
            program = command["agent"]["adapter"].removeprefix("acp:")
            self.runs[command["run_id"]] = subprocess.Popen([program], stdin=subprocess.PIPE)
        elif process := self.runs.pop(command["run_id"], None):
            process.communicate()

    def step(self) -> None:
        folder = {"id": "project", "name": "project", "identity": "project"}
        self.post("heartbeat", {"version": "0", "folders": [folder], "active_run_ids": list(self.runs)})
        if command := self.post("commands/claim", {})["command"]:
            lease = {"lease_id": command["lease_id"]}
            self.post(f"commands/{command['id']}/accept", lease)
            if command["id"] not in self.done:  # a command comes again whenever its completion is lost
                self.done.add(command["id"])
                self.carry_out(command)
            self.post(f"commands/{command['id']}/complete", lease | {"status": "succeeded"})


def main() -> None:
    client = Client(os.environ["CREWX_URL"], os.environ["CREWX_ENROLLMENT_CODE"])
    while True:
        try:
            client.step()
        except OSError as error:
            print(error, flush=True)
        time.sleep(0.1)


if __name__ == "__main__":
    main()
