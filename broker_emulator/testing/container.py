"""An emulator in a Docker container."""

from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

from broker_emulator.core.errors import EmulatorError
from broker_emulator.core.tokens import new_admin_token
from broker_emulator.testing.control import Control
from broker_emulator.testing.emulator import Emulator
from broker_emulator.testing.waiting import poll
from relay_sdk.fleet import FleetError
from relay_sdk.wire.names import mask_tokens

if TYPE_CHECKING:
    from testcontainers.core.container import DockerContainer

DEFAULT_IMAGE = "relaylab:local"
_PORT = 8787
_LOG_LINES = 20


class EmulatorContainer(Emulator):
    """`Emulator`, run by testcontainers on this machine's engine. It is published on 127.0.0.1 only.

    Nodes and Bridges of its workspaces still run here. `start` raises EmulatorError if it cannot.
    """

    container: "DockerContainer"
    """While it runs."""

    def __init__(self, image: str = DEFAULT_IMAGE, *, timeout: float = 60) -> None:
        super().__init__()
        self.image = image
        self._timeout = timeout

    def _launch(self, stack: ExitStack) -> tuple[str, str]:
        try:
            from docker.errors import DockerException  # type: ignore[import-not-found]
            from testcontainers.core.container import DockerContainer
        except ImportError:
            raise EmulatorError("EmulatorContainer needs testcontainers: pip install testcontainers") from None

        admin_token = new_admin_token()
        settings = {"ADMIN_TOKEN": admin_token, "DB": ":memory:", "PORT": str(_PORT)}
        try:
            self.container = DockerContainer(
                self.image,
                env={f"BROKER_EMULATOR_{name}": value for name, value in settings.items()},
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
            )
        except DockerException as error:
            raise EmulatorError(f"No Docker engine answers: {error}") from None
        self.container.image = self.image if self.image == DEFAULT_IMAGE else self.container.image  # never a mirror's
        # testcontainers has no call for this, and would publish the port to the whole network.
        self.container.ports[f"{_PORT}/tcp"] = ("127.0.0.1", None)  # type: ignore[assignment]
        stack.callback(self.container.stop)
        try:
            self._start_container()
        except DockerException as error:
            raise EmulatorError(f"Docker could not start {self.image}: {error}") from None
        return self._wait_for_url(admin_token), admin_token

    def _start_container(self) -> None:
        from docker.errors import DockerException
        from testcontainers.core.config import testcontainers_config
        from testcontainers.core.container import Reaper

        if self.image == DEFAULT_IMAGE and not self.container.get_docker_client().client.images.list(self.image):
            raise EmulatorError(
                f"There is no image {self.image}, and no registry has it. `make docker-image` in a checkout builds it."
            )
        try:
            if not testcontainers_config.ryuk_disabled:
                Reaper.get_instance()
        except DockerException as error:
            remedy = "Where nothing can be pulled, set TESTCONTAINERS_RYUK_DISABLED=true."
            raise EmulatorError(f"testcontainers could not start Ryuk, its cleaner: {error}. {remedy}") from None
        self.container.start()

    def _wait_for_url(self, admin_token: str) -> str:
        container = self.container.get_wrapped_container()

        def answering() -> str | None:
            container.reload()
            if container.status in ("exited", "dead"):
                raise self._failed(f"exited with status {container.attrs['State']['ExitCode']}")
            for published in container.ports.get(f"{_PORT}/tcp") or []:
                url = f"http://127.0.0.1:{published['HostPort']}"
                with suppress(FleetError), closing(Control(url, admin_token)) as control:
                    control.request("GET", "/health", admin_token)
                    return url
            return None

        if url := poll(answering, self._timeout):
            return url
        raise self._failed(f"did not answer on 127.0.0.1 within {self._timeout:g} s. The engine must be this machine's")

    def _failed(self, problem: str) -> EmulatorError:
        log = self.container.get_wrapped_container().logs(tail=_LOG_LINES).decode(errors="replace").strip()
        return EmulatorError(mask_tokens(f"The container of {self.image} {problem}. Its log:\n{log or '(empty)'}"))
