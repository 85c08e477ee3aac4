"""The capability proxy: the two things that a harness may do with its run's authority."""

from collections.abc import Callable

from pydantic import Field

from bridge.errors import BridgeError
from bridge.protocol import MAX_TEXT, Inbox
from bridge.runner.mail import Mail
from relay_sdk.harness.tools import Arguments, Toolbox


class Post(Arguments):
    text: str = Field(min_length=1, max_length=MAX_TEXT)


class Read(Arguments):
    limit: int = Field(default=20, ge=1, le=100)


def toolbox(mail: Mail, redact: Callable[[str], str]) -> Toolbox:
    async def post_message(input: Post) -> object:
        """Post to your conversation now. Your final answer is posted for you."""
        if mail.outbox.is_full():
            raise BridgeError("Too much is waiting for the server. Try again later.")
        mail.post("message", redact(input.text))
        return {"queued": True}

    async def read_conversation(input: Read) -> object:
        """Read the latest messages of your conversation, oldest first."""
        if (found := (await mail.call("GET", "messages", limit=input.limit)).read(Inbox)) is None:
            raise BridgeError("The server cannot be reached")
        return {"messages": [message.model_dump(include={"role", "text"}) for message in found.messages]}

    return Toolbox("crewx", [post_message, read_conversation], BridgeError)
