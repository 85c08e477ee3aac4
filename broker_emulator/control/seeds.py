"""What a workspace starts with, and goes back to on a reset."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationInfo, model_validator

from broker_emulator import clock
from broker_emulator.control import operations
from broker_emulator.control.operations import Body, ChangeWorkspace
from broker_emulator.core import tokens, workspaces
from broker_emulator.core.api import Name
from broker_emulator.core.errors import Refusal
from broker_emulator.core.tables import StoredSeed, Token
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import machines, users
from broker_emulator.crewx.tables import CrewUser
from broker_emulator.relay.agents import identity
from broker_emulator.relay.channels import membership
from broker_emulator.relay.tables import Agent, Channel, Trigger
from broker_emulator.relay.triggers import routes as triggers
from broker_emulator.relay.workspaces import found, furnish
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import CHANNEL_RULE, is_channel_name

_STORED = "stored"
_MOST = Field(max_length=10_000)


def _token(kind: Kind) -> AfterValidator:
    def check(token: str, info: ValidationInfo) -> str:
        if info.context != _STORED and not re.fullmatch(rf"{kind}[A-Za-z0-9_-]{{8,200}}", token):
            raise ValueError(f"must be {kind} and then at least 8 letters, digits, hyphens or underscores")
        return token

    return AfterValidator(check)


def _channel(name: str) -> str:
    if not is_channel_name(name := name.removeprefix("#")):
        raise ValueError(f"a channel's name has {CHANNEL_RULE}")
    if name.startswith(membership.RESERVED):
        raise ValueError(f"names that start with {membership.RESERVED} are reserved")
    return name


ChannelName = Annotated[Name, AfterValidator(_channel)]


class Entry(Body):
    model_config = ConfigDict(defer_build=True)


class SeedAgent(Entry):
    name: Name
    token: Annotated[str, _token(Kind.AGENT)] | None = None
    type: Literal["agent", "human", "system"] = "agent"
    persona: str | None = None
    metadata: Json = {}


class SeedChannel(Entry):
    name: ChannelName
    topic: str | None = None
    members: Annotated[list[Name], _MOST] = []


class SeedTrigger(Entry):
    action: Name
    channel: ChannelName | None = None
    pattern: Annotated[str, AfterValidator(triggers.checked_pattern)] | None = None
    mention: bool | None = None
    enabled: bool = True


class SeedUser(Entry):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    role: Literal["admin", "member"] = "member"
    token: Annotated[str, _token(Kind.USER)] | None = None

    @model_validator(mode="after")
    def _founder_is_an_admin(self) -> Self:
        if (self.name, self.role) == (users.FOUNDER, "member"):
            raise ValueError(f"{self.name!r} is the workspace's first administrator, so its role must be admin")
        return self


class Seed(ChangeWorkspace):
    """One workspace."""

    name: Name = "workspace"
    api_key: Annotated[str, _token(Kind.WORKSPACE)] | None = None
    agents: Annotated[list[SeedAgent], _MOST] = []
    channels: Annotated[list[SeedChannel], _MOST] = []
    triggers: Annotated[list[SeedTrigger], _MOST] = []
    users: Annotated[list[SeedUser], _MOST] = []
    enrollment_codes: Annotated[list[Annotated[str, _token(Kind.ENROLLMENT)]], _MOST] = []

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        for key in ("agents", "channels", "users"):
            require_distinct(key, [each.name for each in getattr(self, key)])
        agents = {agent.name for agent in self.agents}
        for position, channel in enumerate(self.channels):
            if strangers := [name for name in channel.members if name not in agents]:
                raise ValueError(f"channels.{position}.members: {strangers[0]!r} is not one of the seed's agents")
        if len(set(given := self.tokens)) < len(given):
            raise ValueError("two entries have the same token")
        return self

    @property
    def tokens(self) -> list[str]:
        holders: list[SeedAgent | SeedUser] = [*self.agents, *self.users]
        return list(filter(None, [self.api_key, *(each.token for each in holders), *self.enrollment_codes]))

    def hashed(self) -> Json:
        """As it is stored: with a hash in place of each token."""
        content: Any = self.model_dump(exclude_defaults=True)
        for holder in [content, *content.get("agents", []), *content.get("users", [])]:
            holder.update({key: tokens.digest(holder[key]) for key in ("api_key", "token") if key in holder})
        if self.enrollment_codes:
            content["enrollment_codes"] = list(map(tokens.digest, self.enrollment_codes))
        return dict(content)


def require_distinct(key: str, names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{key}: two are named {repeated[0]!r}")


def create(tx: Tx, seed: Seed, **values: object) -> Json:
    """Make a workspace and enter it. Gives it with its keys."""
    if seed.api_key is None:
        api_key = found(tx, seed.name, **values)
    else:
        workspaces.create(tx, seed.name, **values)
        furnish(tx)
    user_token = users.founders_token(tx)
    if seed.model_fields_set - {"name"}:
        apply(tx, seed)
    return operations.describe(tx) | {"api_key": seed.api_key or api_key, "user_token": user_token}


def _content(tx: Tx, seed: Seed) -> Json:
    """What to store. The earlier seed's key and profiles stay, unless this one has its own."""
    kept = _stored(tx).model_dump(include={"api_key", "relay_profile", "crewx_profile"}, exclude_none=True)
    return kept | seed.hashed()


def is_applied(tx: Tx, seed: Seed) -> bool:
    return (stored := tx.find(StoredSeed)) is not None and stored.content == _content(tx, seed)


def _store(tx: Tx, content: Json) -> None:
    tx.delete(StoredSeed)
    tx.insert(StoredSeed, content=content)


def apply(tx: Tx, seed: Seed) -> None:
    """Add or update what it names, and delete nothing but the tokens of an earlier seed that this one drops."""
    earlier = _stored(tx)
    _store(tx, _content(tx, seed))
    for hash in set(earlier.tokens) - set(_stored(tx).tokens):
        tx.delete(Token, hash=hash)
    _plant(tx, Seed.model_validate(seed.hashed(), context=_STORED), issued=set(earlier.tokens))


def start_with(tx: Tx, profiles: ChangeWorkspace) -> None:
    """Switch to these, and have a reset go back to them."""
    _store(tx, _stored(tx).model_dump(exclude_defaults=True) | profiles.model_dump(exclude_defaults=True))
    operations.configure(tx, profiles)


def reset(tx: Tx) -> Json:
    """Its key and its first administrator's tokens go on working. Flush the journal first."""
    founder = users.founder(tx)
    operations.empty(tx, "Reset the workspace")
    users.create(tx, founder.name, founder.role, founder.id)
    for token in tx.all(Token):
        if token.subject_id not in (tx.workspace_id, founder.id):
            tx.delete(Token, hash=token.hash)
    furnish(tx)
    _plant(tx, _stored(tx), issued=set())
    clock.sweep(tx)
    return operations.describe(tx)


def token_hashes(tx: Tx) -> set[str]:
    return set(_stored(tx).tokens)


def _stored(tx: Tx) -> Seed:
    return Seed.model_validate(stored.content if (stored := tx.find(StoredSeed)) else {}, context=_STORED)


def _plant(tx: Tx, seed: Seed, issued: set[str]) -> None:
    """`seed` has hashes for tokens. Those `issued` by an earlier seed may have been revoked or used up, and stay so."""

    def give(key: str, hash: str | None, kind: Kind, subject_id: str, *, is_new: bool = False) -> None:
        if hash is None:
            return
        if tokens.holder_of(tx, hash) not in (None, tx.workspace_id):
            raise Refusal(409, "token_in_use", f"{key}: another workspace of this emulator has that token")
        if token := tx.find(Token, hash=hash):
            tx.update(token, subject_id=token.subject_id if kind == Kind.ENROLLMENT else subject_id)
        elif is_new or hash not in issued:
            tx.insert(Token, hash=hash, kind=kind.value, subject_id=subject_id)

    operations.configure(tx, seed)
    give("api_key", seed.api_key, Kind.WORKSPACE, tx.workspace_id)
    for position, each in enumerate(seed.agents):
        known = tx.find(Agent, name=each.name)
        agent = known or identity.create(tx, each.name, general=True)
        tx.update(agent, type=each.type, persona=each.persona, meta=agent.meta | each.metadata)
        give(f"agents.{position}.token", each.token, Kind.AGENT, agent.id, is_new=known is None)
    _plant_channels(tx, seed)
    members = {user.name: user for user in reversed(tx.all(CrewUser))}
    for position, user in enumerate(seed.users):
        row = tx.update(members.get(user.name) or users.create(tx, user.name, user.role), role=user.role)
        give(f"users.{position}.token", user.token, Kind.USER, row.id, is_new=user.name not in members)
    for position, code in enumerate(seed.enrollment_codes):
        give(f"enrollment_codes.{position}", code, Kind.ENROLLMENT, machines.UNUSED)


def _plant_channels(tx: Tx, seed: Seed) -> None:
    """With their triggers."""
    named = [SeedChannel(name=trigger.channel) for trigger in seed.triggers if trigger.channel]
    for wanted in [*seed.channels, *named]:
        channel = tx.find(Channel, name=wanted.name) or membership.create(tx, wanted.name)
        tx.update(channel, **wanted.model_dump(include={"topic"}, exclude_none=True))
        for name in wanted.members:
            membership.add(tx, channel, identity.require(tx, name))
    present = {(each.action_name, each.channel, each.pattern, each.mention): each for each in tx.all(Trigger)}
    for trigger in seed.triggers:
        if (known := present.get((trigger.action, trigger.channel, trigger.pattern, trigger.mention))) is None:
            fields = trigger.model_dump(exclude={"action"})
            triggers.create(tx, triggers.CreateTrigger(action_name=trigger.action, **fields))
        elif known.enabled != trigger.enabled:
            triggers.change(tx, known.id, triggers.ChangeTrigger(enabled=trigger.enabled))
