"""What `status` and `doctor` find out."""

import os
import shutil
from collections.abc import Iterator
from typing import Literal, NamedTuple

from bridge.errors import RECOVERY, BridgeError, Refused
from bridge.service.control import FOREGROUND, Service
from bridge.state import config, daemon, folders
from bridge.state.config import Enrollment, Folder
from bridge.state.home import Home
from bridge.state.journal import Journal
from relay_sdk.harness import HARNESSES
from relay_sdk.harness.probes import probe_each
from relay_sdk.wire.codec import Json
from relay_sdk.wire.version import VERSION

Result = Literal["ok", "note", "problem"]

_SERVER_SECONDS = 5


class Finding(NamedTuple):
    check: str
    result: Result
    detail: str


def folder_problem(folder: Folder) -> str | None:
    try:
        folders.verify(folder)
    except Refused as refusal:
        return f"{refusal}. {RECOVERY[refusal.code].replace('PATH', folder.path)}"
    return None


def _ask_server(enrollment: Enrollment) -> tuple[Json, str | None]:
    from bridge.client import Client, checked_url

    url = checked_url(enrollment.url, allow_http=enrollment.allow_http)
    reply = Client.once(url, enrollment.token, "GET", "/api/bridge/machine", seconds=_SERVER_SECONDS)
    if reply.status == 401:
        return {}, daemon.RE_ENROLL
    return reply.data or {}, None if reply.data is not None else str(reply)


def status(home: Home) -> Json:
    current, running = config.read(home), daemon.running(home)
    enrollment = current.enrollment
    with Journal(home) as journal:
        entries = [entry for entry in journal.open() if enrollment and entry.machine_id == enrollment.machine_id]
    states = [report.state for entry in entries for report in entry.reports.values()]
    heard, problem = _ask_server(enrollment) if enrollment else ({}, config.NOT_ENROLLED)
    start = "service start" if Service(home).installed else "serve"
    problems = [
        problem,
        running.problem if running else f"The daemon is not running. `crewx-bridge {start}` starts it.",
    ]
    problems.append(running.mismatch() if running and running.pid else None)
    if running and enrollment and running.machine_id != enrollment.machine_id:
        problems.append("The daemon is serving an earlier enrollment. Restart it.")
    if "quarantined" in states:
        problems.append("The server rejected an outcome, so no commands are claimed. See `crewx-bridge outcomes list`.")
    about = enrollment.model_dump() if enrollment else {}
    return {
        "machine": about.get("name"),
        **{name: about.get(name) for name in ("machine_id", "workspace", "url")},
        "user": current.session and current.session.user,
        "version": VERSION,
        "daemon": running and running.model_dump(include={"pid", "version", "python", "connection"}),
        "online": heard.get("online"),
        "last_heartbeat_at": heard.get("last_heartbeat_at"),
        "health": "degraded" if "quarantined" in states else "ok",
        "pending_outcomes": states.count("pending"),
        "quarantined_outcomes": states.count("quarantined"),
        "active_runs": sum(entry.has_runner for entry in entries),
        "problems": list(dict.fromkeys(filter(None, problems))),
    }


def examine(home: Home) -> list[Finding]:
    return [*_state(home), *_runtimes(), *_installation(), *_service(Service(home))]


def _state(home: Home) -> Iterator[Finding]:
    try:
        approved, problems = config.read(home).folders, status(home)["problems"]
    except BridgeError as error:
        yield from (Finding("state", "problem", line) for line in str(error).splitlines())
        return
    yield Finding("state", "ok", str(home.path))
    yield from [Finding("connection", "problem", each) for each in problems] or [Finding("connection", "ok", "")]
    for folder in approved:
        problem = folder_problem(folder)
        yield Finding(f"folder {folder.name}", "problem" if problem else "ok", problem or folder.path)
    if not approved:
        yield Finding("folders", "problem", "None is approved. `crewx-bridge folder add PATH` approves one.")


def _runtimes() -> Iterator[Finding]:
    for name, found in probe_each().items():
        harness = HARNESSES[name]
        if found.available:
            words = {True: "signed in", False: "not signed in: sign in to it as this user", None: None}
            detail = ", ".join(filter(None, [harness.title, found.version, words[found.signed_in]]))
            yield Finding(f"runtime {name}", "note" if found.signed_in is False else "ok", detail)
        elif shutil.which(harness.command[0]):
            yield Finding(f"runtime {name}", "problem", f"{found.problem}. Run it by hand to see why.")
        elif harness.driver == "native":
            yield Finding(f"runtime {name}", "note", str(found.problem))


def _installation() -> Iterator[Finding]:
    found = filter(None, (shutil.which("crewx-bridge", path=each) for each in os.get_exec_path()))
    if len(copies := list({os.path.realpath(path): path for path in found}.values())) > 1:
        yield Finding("installation", "problem", f"Several are on the PATH: {', '.join(copies)}. Remove all but one.")
    else:
        yield Finding("installation", "ok", f"Version {VERSION}")


def _service(service: Service) -> Iterator[Finding]:
    """Having none is no fault: the daemon can run in the foreground."""
    if absence := service.manager.absence():
        yield Finding("service", "problem" if service.installed else "note", f"{absence} {FOREGROUND}")
        return
    try:
        problem = service.problem()
    except BridgeError as error:
        problem = str(error)
    result: Result = "ok" if problem is None else "problem" if service.installed else "note"
    yield Finding("service", result, problem or str(service.manager.file))
    if advice := service.manager.advice():
        yield Finding("lingering", "note", advice)
