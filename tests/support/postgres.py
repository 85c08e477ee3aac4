"""A PostgreSQL server of our own, in a temporary folder."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg

from . import reserved_port


def programs():
    """The folder of the newest installed server, if there is one. Debian keeps it off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = found[-1] if found else shutil.which("initdb")
    return initdb and Path(initdb).resolve().parent


class Cluster:
    """`durable=False` leaves out the flushes to disk, which only a power cut would show."""

    def __init__(self, *, durable=False):
        self._settings = [] if durable else ["-c", "fsync=off"]
        self._names = itertools.count()
        self._as = {"user": "nobody", "extra_groups": []} if os.getuid() == 0 else {}  # it refuses to run as root

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="relaylab-pg-", dir="/tmp"))
        if self._as:
            shutil.chown(self._folder, "nobody")
        initdb = [programs() / "initdb", "-D", "data", "-U", "lab", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, cwd=self._folder, env={"LC_ALL": "C"}, check=True, capture_output=True, **self._as)
        self._held = ExitStack()
        self.port = self._held.enter_context(reserved_port())  # it cannot be told to pick one
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._held.close()
        shutil.rmtree(self._folder)

    def start(self):
        command = [programs() / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", self._folder]
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *self._settings], cwd=self._folder, env={"LC_ALL": "C"}, stdout=log, stderr=log, **self._as
            )
        while True:
            try:
                return self.execute("SELECT 1")
            except psycopg.OperationalError:
                assert self.process.poll() is None, (self._folder / "log").read_text()
                time.sleep(0.02)

    def stop(self):
        """As a crash would: with no checkpoint."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def url(self, database="postgres"):
        return f"postgresql://lab@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def database(self):
        """The URL of a new, empty one."""
        self.execute(f"CREATE DATABASE {(name := f'lab{next(self._names)}')}")
        return self.url(name)

    def drop_connections(self, url):
        """End every emulator's connection to that database."""
        ours = "application_name = 'relaylab' AND datname = current_database()"
        return len(self.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {ours}", url))
