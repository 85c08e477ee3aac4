"""A user's computer for `crewx-bridge install`: a home, a stand-in service manager, and a terminal."""

import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from bridge.state import config
from bridge.state.home import Home
from support import ROOT, eventually, service_manager
from support.programs import BIN


class Terminal:
    """A command on a pseudo-terminal."""

    def __init__(self, command, **options):
        self._ours, theirs = pty.openpty()
        self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, **options)
        os.close(theirs)
        self.shown = ""

    def shows(self, pattern):
        def found():
            with suppress(OSError):  # it has ended
                while select.select([self._ours], [], [], 0)[0]:
                    self.shown += os.read(self._ours, 4096).decode()
            return re.findall(pattern, self.shown)

        try:
            return eventually(found, 60)[-1]
        except AssertionError:
            raise AssertionError(f"No {pattern!r} in:\n{self.shown}") from None

    def answer(self, question, text):
        self.shows(question)
        os.write(self._ours, f"{text}\n".encode())

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


class Computer:
    """Its PATH has the stand-ins and no real service manager."""

    def __init__(self, shell, workspace, root):
        self.shell, self.workspace, self.crewx = shell, workspace, workspace.crewx
        self.manager, self.tools = root / "manager", root / "tools"
        for folder in (self.manager, self.tools):
            folder.mkdir()
        for name in ("systemctl", "launchctl", "loginctl"):
            command = shlex.join(
                [sys.executable, "-IS", str(ROOT / "tests/support/service_manager.py"), str(self.manager), name]
            )
            (self.tools / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.tools / name).chmod(0o755)
        shell.env |= {"PATH": f"{self.tools}{os.pathsep}{BIN}", "CREWX_BRIDGE_ALLOW_ROOT": "1"}
        self.command = ["crewx-bridge"]
        self._terminals = []

    @property
    def home(self):
        return Home.locate(self.shell.env)

    @property
    def config(self):
        return config.read(self.home)

    def run(self, *arguments, **options):
        __tracebackhide__ = True
        return self.shell.run(*self.command, *arguments, **{"input": ""} | options)

    def json(self, *arguments, **options):
        return self.shell.json(*self.command, *arguments, **options)

    def on_terminal(self, *arguments):
        self._terminals.append(
            Terminal([*self.command, *map(str, arguments)], env=self.shell.env, cwd=self.shell.project)
        )
        return self._terminals[-1]

    def install(self, *flags, **options):
        """With a token in place of the browser."""
        __tracebackhide__ = True
        env = self.shell.env | {"CREWX_URL": self.workspace.url, "CREWX_USER_TOKEN": self.workspace.user_token}
        return self.run("install", "--folder", self.shell.project, "--name", "laptop", *flags, env=env, **options)

    def agent(self):
        return self.crewx.call("GET", "/agents")["agents"][0]

    def runs_again(self, was):
        return eventually(
            lambda: (now := self.agent())["state"] == "running" and now["run_id"] != was["run_id"] and now, 60
        )

    def say(self, text):
        return self.crewx.call("POST", f"/agents/{self.agent()['id']}/messages", {"text": text})["id"]

    def answer_to(self, id):
        return eventually(
            lambda: [m["text"] for m in self.crewx.messages(self.agent()["id"]) if m["in_reply_to"] == id], 60
        )

    def calls(self):
        return (self.manager / "calls").read_text().splitlines()

    def service(self):
        (file,) = [*self.manager.parent.rglob("crewx-bridge.service"), *self.manager.parent.rglob("*.plist")]
        return file, *service_manager.read_service(file)

    def close(self):
        for terminal in self._terminals:
            terminal.close()
        with suppress(OSError, psutil.Error):
            daemon = psutil.Process(int((self.manager / "pid").read_text()))
            if "serve" in daemon.cmdline():
                daemon.send_signal(signal.SIGINT)
                eventually(lambda: not daemon.is_running() or daemon.status() == psutil.STATUS_ZOMBIE, 40)
