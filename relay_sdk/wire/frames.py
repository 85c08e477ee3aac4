"""The frames on `/v1/node/ws`.

Client frames are strict, as on the hosted engine: an unknown key, a wrong type or a stray null is refused. Server
frames are built by functions, since official clients drop one that has a key too many.
"""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import REPO_TAG, is_repo_key

T = TypeVar("T")


def _not_null(value: T | None) -> T:
    if value is None:
        raise ValueError("may be left out, but may not be null")
    return value


def _repo_key(key: str) -> str:
    if not is_repo_key(key):
        raise ValueError("a repository key must be owner/name")
    return key


def _tag(tag: str) -> str:
    if tag.startswith(REPO_TAG) and not is_repo_key(tag.removeprefix(REPO_TAG), owner_optional=True):
        raise ValueError("a repo: tag must hold name or owner/name")
    return tag


Omittable = Annotated[T | None, AfterValidator(_not_null)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
RepoKey = Annotated[str, AfterValidator(_repo_key)]
Tag = Annotated[str, AfterValidator(_tag)]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


class ProviderIdentity(Strict):
    name: str
    instance_id: str


class Capability(Strict):
    name: str
    kind: Omittable[str] = None
    is_global: Annotated[Omittable[bool], Field(alias="global")] = None
    queue: Omittable[bool] = None
    metadata: Omittable[Json] = None


class ClientFrame(Strict):
    v: Annotated[int, Field(ge=1, le=1)]
    type: str
    id: Omittable[str] = None


class NodeRegister(ClientFrame):
    name: str
    node_id: str
    capabilities: list[Capability]
    max_agents: Count
    tags: list[Tag]
    version: str
    provider: Omittable[ProviderIdentity] = None
    repo_keys: Omittable[list[RepoKey]] = None
    machine_id: Omittable[str] = None
    resume_cursor: str | None = None


class NodeHeartbeat(ClientFrame):
    active_agents: Count
    handlers_live: bool
    load: Annotated[float, Field(ge=0)] | None = None
    load_reported: Omittable[bool] = None
    provider: Omittable[ProviderIdentity] = None
    name: Omittable[str] = None
    node_id: Omittable[str] = None
    capabilities: Omittable[list[Capability]] = None
    max_agents: Omittable[Count] = None
    version: Omittable[str] = None

    @model_validator(mode="after")
    def _reported_load_is_a_number(self) -> Self:
        if self.load_reported and self.load is None:
            raise ValueError("load_reported needs a numeric load")
        return self


class NodeDeregister(ClientFrame):
    provider: Omittable[ProviderIdentity] = None


class NodeSpawn(ClientFrame):
    input: Json


class AgentRegister(ClientFrame):
    name: str
    invocation_id: Omittable[str] = None
    session_ref: Omittable[str] = None
    resumable: Omittable[bool] = None
    auto_join_general: Omittable[bool] = None


class AgentDeregister(ClientFrame):
    agent_id: str
    name: Omittable[str] = None


class InventoryEntry(Strict):
    agent_id: str
    name: str
    invocation_id: Omittable[str] = None
    session_ref: Omittable[str] = None


class InventorySync(ClientFrame):
    agents: list[InventoryEntry]


class DeliveryAck(ClientFrame):
    agent: str
    up_to_seq: Count


class ActionResult(ClientFrame):
    invocation_id: str
    output: Any = None
    error: Omittable[str] = None

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if ("output" in self.model_fields_set) == (self.error is not None):
            raise ValueError("needs exactly one of output and error")
        return self


CLIENT_FRAMES: dict[str, type[ClientFrame]] = {
    "node.register": NodeRegister,
    "node.heartbeat": NodeHeartbeat,
    "node.deregister": NodeDeregister,
    "node.spawn": NodeSpawn,
    "agent.register": AgentRegister,
    "agent.deregister": AgentDeregister,
    "inventory.sync": InventorySync,
    "delivery.ack": DeliveryAck,
    "action.result": ActionResult,
}


def parse_client_frame(value: object) -> ClientFrame:
    """Raises ValueError (a ValidationError, if the type is known) for anything but a valid client frame."""
    kind = value.get("type") if isinstance(value, dict) else None
    if not isinstance(kind, str) or kind not in CLIENT_FRAMES:
        raise ValueError(f"a frame is a JSON object whose type is one of {', '.join(CLIENT_FRAMES)}")
    return CLIENT_FRAMES[kind].model_validate(value)


def reply(frame_id: str, data: object) -> Json:
    return {"v": 1, "id": frame_id, "type": "reply", "ok": True, "data": data}


def error(frame_id: str, code: str, message: str) -> Json:
    return {"v": 1, "id": frame_id, "type": "error", "ok": False, "code": code, "message": message}


def action_invoke(invocation_id: str, action: str, input: Json) -> Json:
    return {"v": 1, "type": "action.invoke", "invocation_id": invocation_id, "action": action, "input": input}


def deliver(
    *, delivery_id: str, agent_id: str, agent: str, msg_id: str, seq: int, mode: str, event: str, data: Json
) -> Json:
    return {
        "v": 1,
        "type": "deliver",
        "delivery_id": delivery_id,
        "agent_id": agent_id,
        "agent": agent,
        "msg_id": msg_id,
        "seq": seq,
        "mode": mode,
        "payload": {"type": event, "data": data},
    }


Topic = Literal["presence", "channel", "thread", "agent"]


def context_update(topic: Topic, event: str, data: Json, *, agent_ids: list[str], channel_id: str | None) -> Json:
    frame = {"v": 1, "type": "context.update", "topic": topic, "event": event, "data": data, "agent_ids": agent_ids}
    return frame | {"channel_id": channel_id}
