"""The daemon, with a fault at its Nth write to the journal: `before N` and `after N` kill it, and `full N` fails the
writes from there on while the file `full` exists. Each runner that it spawns is noted in `spawns`."""

import os
import signal
import sys
from pathlib import Path

from bridge.cli import main
from bridge.daemon.runners import RunnerProcess
from bridge.state.journal import Journal

folder, when, number = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
save, spawn, writes = Journal.save, RunnerProcess.spawn, 0


def faulty_save(journal, entry):
    global writes
    writes += 1
    (folder / "writes").write_text(str(writes))
    if (when, number) == ("before", writes):
        os.kill(os.getpid(), signal.SIGKILL)
    if when == "full" and writes >= number and (folder / "full").exists():
        with journal.transaction() as connection:
            connection.execute("PRAGMA max_page_count = 1")
            try:
                connection.execute("INSERT INTO scope VALUES ('filler', zeroblob(100000))")
            finally:
                connection.execute("PRAGMA max_page_count = 1000000")
    saved = save(journal, entry)
    if (when, number) == ("after", writes):
        os.kill(os.getpid(), signal.SIGKILL)
    return saved


def noted_spawn(runner, run_id, *arguments):
    with (folder / "spawns").open("a") as spawns:
        print(run_id, file=spawns)
    return spawn(runner, run_id, *arguments)


Journal.save, RunnerProcess.spawn = faulty_save, noted_spawn
sys.argv[1:] = ["serve"]
main()
