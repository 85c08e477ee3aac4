"""From nothing to a running agent. Each step first looks whether it has been done, so it can always be run again."""

import asyncio
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from bridge import enrolling, sign_in
from bridge.client import Client, checked_url
from bridge.errors import RECOVERY, BridgeError
from bridge.protocol import DeviceCode, Me, Membership
from bridge.service.control import NoManager, Service
from bridge.state import config, folders
from bridge.state.config import Config, Enrollment, Folder
from bridge.state.home import Home
from relay_sdk.harness import HARNESSES
from relay_sdk.harness.environment import inherited
from relay_sdk.harness.probes import probe_each
from relay_sdk.harness.redaction import SECRET_NAME
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import DEFAULT_URL

_THROWAWAY = ("/archive-v", "/environments-v", "/pipx/.cache/", "/.cache/pipx/", "/Caches/pipx/")


@dataclass(frozen=True, kw_only=True)
class Answers:
    """What flags have settled. The rest is asked."""

    url: str | None
    name: str | None
    workspace: str | None
    folder: Path | None
    agent_name: str | None
    adapter: str | None
    user_token: str | None
    replace: bool
    allow_http: bool
    service: bool


class Talk(Protocol):
    def say(self, text: str) -> None: ...
    def warn(self, text: str) -> None: ...
    def show_code(self, code: DeviceCode) -> None: ...
    def choose(self, question: str, options: Mapping[str, str], flag: str, default: str | None = None) -> str: ...
    def ask(self, question: str, suggestion: str, flag: str) -> str: ...


class Installation:
    def __init__(self, home: Home, answers: Answers, talk: Talk, service: Service) -> None:
        self._home = home
        self._answers = answers
        self._talk = talk
        self._service = service

    def run(self) -> bool:
        """Says whether all is running as was asked. Raises BridgeError."""
        answers, before = self._answers, config.read(self._home)
        old = before.enrollment
        allow_http = answers.allow_http or bool(old and old.allow_http and answers.url in (None, old.url))
        url = checked_url(answers.url or (old.url if old else DEFAULT_URL), allow_http=allow_http)
        if any(part in f"{sys.prefix}/" for part in _THROWAWAY):
            remedy = "Use `uv tool install` or `pipx install`, and run this again."
            self._talk.warn(f"This copy is in a tool's cache, and the service breaks when that is pruned. {remedy}")
        if answers.adapter not in (None, *HARNESSES):
            raise BridgeError(f"There is no adapter {answers.adapter!r}. There are {', '.join(HARNESSES)}.")
        moving = old is not None and (old.url != url or answers.workspace not in (None, old.workspace))
        if old is not None and moving and not answers.replace:
            raise BridgeError(
                f"This machine is enrolled in {old.workspace} at {old.url}. To leave that, add --replace."
            )
        kept = old if old is not None and not moving and _is_accepted(old) else None
        folder = self._folder(before)
        if kept is not None and kept.set_up and (answers.workspace or not answers.replace):
            return self._leave_as_it_is(kept)

        token, me = self._signed_in(url, before)
        staying = old.workspace if old is not None and not answers.replace else None
        place = self._workspace(me, answers.workspace or staying)
        if kept is not None and kept.set_up and kept.workspace == place.slug:
            return self._leave_as_it_is(kept)
        admin = _Administration(url, token, place.slug)
        enrollment = kept if kept is not None and kept.workspace == place.slug else self._enroll(admin, old, allow_http)
        agent = self._agent(admin, enrollment, folder) if place.role == "admin" else None
        if agent is None:
            self._talk.warn(f"Only an administrator of {place.slug} can create and start an agent on this machine.")
        elif answers.service and (keys := _keys_in_this_shell(agent["adapter"])):
            remedy = "Sign in to the harness itself, or add them to the service by hand."
            self._talk.warn(f"The service gets no secret from this shell, so it lacks {', '.join(keys)}. {remedy}")
        if (serving := self._is_serving(mend=True)) and answers.service:
            if agent is not None:
                self._start(admin, agent)
        elif agent is not None:
            admin.call("POST", f"/agents/{agent['id']}/start")
            self._talk.say(f"The agent {agent['name']} starts when the daemon does.")
        if serving:
            config.change(self._home, lambda now: {"enrollment": now.enrolled().model_copy(update={"set_up": True})})
        return serving

    def _leave_as_it_is(self, enrollment: Enrollment) -> bool:
        self._talk.say(
            f"{enrollment.name} is already enrolled in {enrollment.workspace}. Its agents are left as they are."
        )
        return self._is_serving(mend=False)

    def _folder(self, before: Config) -> Folder:
        """Before anything else, so that a missing answer wastes no sign-in."""
        if self._answers.folder is None and before.folders:
            return before.folders[0]
        path = self._answers.folder or Path(
            self._talk.ask("Which folder may agents work in?", str(Path.cwd()), "--folder")
        )
        folder = folders.approve(self._home, path, None)
        self._talk.say(f"Agents may work in {folder.path}.")
        return folder

    def _signed_in(self, url: str, before: Config) -> tuple[str, Me]:
        given, session = self._answers.user_token, before.session
        token = given or (session.token if session and session.url == url else None)
        if token is None or (me := asyncio.run(sign_in.whoami(url, token))) is None:
            if given:
                raise BridgeError("The server refuses CREWX_USER_TOKEN. Unset it to sign in with a browser.")
            token, me = asyncio.run(sign_in.sign_in(self._home, url, self._talk.show_code))
        self._talk.say(f"Signed in as {me.name}.")
        return token, me

    def _workspace(self, me: Me, wanted: str | None) -> Membership:
        places = {place.slug: place for place in me.workspaces}
        if wanted is None and places:
            names = {slug: f"{place.name}, as {place.role}" for slug, place in places.items()}
            wanted = (
                next(iter(places)) if len(places) == 1 else self._talk.choose("Which workspace?", names, "--workspace")
            )
        if wanted not in places:
            raise BridgeError(
                f"{me.name} is in no workspace {wanted or 'at all'!r}. There is: {', '.join(places) or 'none'}."
            )
        return places[wanted]

    def _enroll(self, admin: "_Administration", old: Enrollment | None, allow_http: bool) -> Enrollment:
        code = admin.call("POST", "/enrollment-codes")["code"]
        if old is not None and (old.url, old.workspace) != (admin.url, admin.slug):
            if self._service.installed and not self._service.manager.absence():
                self._service.stop(resume=False)  # while it can still tell the old workspace
            self._talk.say(f"Leaving {old.workspace}. An administrator there can remove {old.name} from it.")
        enrollment = asyncio.run(
            enrolling.enroll(self._home, admin.url, code, self._answers.name, allow_http=allow_http)
        )
        self._talk.say(f"Enrolled {enrollment.name} in {enrollment.workspace}.")
        return enrollment

    def _agent(self, admin: "_Administration", enrollment: Enrollment, folder: Folder) -> Json:
        name = self._answers.agent_name or f"{enrollment.name[:190]}-agent"
        if agent := next((each for each in admin.call("GET", "/agents")["agents"] if each["name"] == name), None):
            if agent["machine_id"] != enrollment.machine_id:
                raise BridgeError(f"Another machine has an agent named {name!r}. Give this one an --agent-name.")
            if self._answers.adapter not in (None, agent["adapter"]):
                raise BridgeError(f"The agent {name!r} runs {agent['adapter']}. For another, give an --agent-name.")
            return dict(agent)
        adapter = self._answers.adapter or self._adapter()
        permissions = config.read(self._home).policy.permissions
        permission = "standard" if "standard" in permissions and adapter != "pi" else "read_only"
        body = {"name": name, "machine_id": enrollment.machine_id, "folder_id": folder.id, "adapter": adapter}
        agent = admin.call("POST", "/agents", body | {"permission": permission})
        self._talk.say(f"Created the agent {name}: {HARNESSES[adapter].title}, at {permission}.")
        return dict(agent)

    def _adapter(self) -> str:
        allowed = config.read(self._home).policy.adapters
        names = [name for name in HARNESSES if allowed is None or name in allowed]
        usable = [name for name, it in probe_each(names).items() if it.available and it.signed_in is not False]
        if not usable:
            raise BridgeError("No adapter that the policy allows is installed. See `crewx-bridge doctor`.")
        if len(usable) == 1:
            return usable[0]
        titles = {name: HARNESSES[name].title for name in usable}
        return self._talk.choose("What should the first agent run?", titles, "--adapter", usable[0])

    def _is_serving(self, *, mend: bool) -> bool:
        service, talk = self._service, self._talk
        if not self._answers.service:
            talk.say("Start the daemon with `crewx-bridge serve`.")
            return True
        try:
            if mend or not service.installed:
                service.install()
            elif problem := service.problem():
                talk.warn(problem)
                return False
        except NoManager as error:
            talk.warn(f"The machine is enrolled, but has no service. {error}")
            return False
        talk.say(f"The {service.manager.name} service is running, and the server has had its heartbeat.")
        if advice := service.manager.advice():
            talk.warn(advice)
        return True

    def _start(self, admin: "_Administration", agent: Json) -> None:
        admin.call("POST", f"/agents/{agent['id']}/start")
        deadline = time.monotonic() + config.read(self._home).policy.start_seconds + 40  # and one lease
        read = partial(admin.call, "GET", f"/agents/{agent['id']}")
        while (agent := read())["state"] == "starting" and time.monotonic() < deadline:
            time.sleep(0.2)
        if agent["state"] != "running":
            why = agent["diagnostic"] or {"code": "", "message": f"It is {agent['state']}"}
            remedy = RECOVERY.get(why["code"], "See `crewx-bridge runs --all`.")
            raise BridgeError(f"The agent {agent['name']} did not start. {why['message'].rstrip('.')}. {remedy}")
        self._talk.say(f"The agent {agent['name']} is running.")


def _keys_in_this_shell(adapter: str) -> list[str]:
    return list(filter(SECRET_NAME.search, inherited(HARNESSES[adapter].variables))) if adapter in HARNESSES else []


def _is_accepted(enrollment: Enrollment) -> bool:
    """Only a refusal is a reason for new credentials."""
    reply = Client.once(enrollment.url, enrollment.token, "GET", "/api/bridge/machine")
    if reply.data is None and reply.status != 401:
        raise BridgeError(f"The enrollment could not be checked, and was left as it is. {reply}")
    return reply.data is not None


@dataclass(frozen=True)
class _Administration:
    url: str
    token: str
    slug: str

    def call(self, method: str, path: str, body: Json | None = None) -> Any:
        reply = Client.once(self.url, self.token, method, f"/api/workspaces/{self.slug}{path}", body)
        if reply.data is None:
            raise BridgeError(f"{method} {path} failed. {str(reply).rstrip('.')}. It is safe to run this again.")
        return reply.data
