"""Our commands, run as a user runs them, in a home and a project of the test's own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from support import eventually

BIN = Path(sys.executable).parent


class Program:
    """A command in the background, whose output goes to files."""

    def __init__(self, command, log, **options):
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, **options)

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def prints(self, pattern, count=1, timeout=60):
        def matches():
            ended = self.process.poll() is not None
            found = re.findall(pattern, self.stdout + self.stderr)
            assert len(found) >= count or not ended, f"it ended without {pattern!r}:\n{self.stdout}{self.stderr}"
            return found[count - 1 :]

        return eventually(matches, timeout)[0]

    def end(self, signal):
        self.process.send_signal(signal)
        return self.process.wait(40)


class Shell:
    def __init__(self, folder, database=lambda: None):
        """`database` gives the one for `serve` to use in place of its default."""
        self._database = database
        self.project = folder / "project"
        self.project.mkdir()
        self.home = folder / "home"
        self.env = {"PATH": f"{BIN}{os.pathsep}{os.defpath}", "HOME": str(folder), "RELAYLAB_HOME": str(self.home)}
        self.started = []
        self._folder = folder

    def run(self, *command, status=0, input=None, **options):
        __tracebackhide__ = True
        options = {"cwd": self.project, "env": self.env} | options
        done = subprocess.run([*map(str, command)], input=input, text=True, capture_output=True, timeout=100, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *command, **options):
        return json.loads(self.run(*command, "--json", **options).stdout)

    def start(self, *command):
        log = self._folder / f"program-{len(self.started)}"
        self.started.append(Program([*map(str, command)], log, cwd=self.project, env=self.env))
        return self.started[-1]

    def serve(self, *flags, port=0):
        """An emulator, which this shell's later commands then use."""
        if "--db" not in flags and self._database():
            flags += ("--db", self._database())
        emulator = self.start("broker-emulator", "serve", "--port", port, *flags)
        emulator.url = self.env["RELAY_BASE_URL"] = emulator.prints(r"(?<=ready at )http://\S+(?=\n)")
        return emulator

    def close(self):
        for program in reversed(self.started):
            program.process.kill()
            program.process.wait()
