"""`on_message`, and how a triggering message becomes an action's input."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import regress

from relay_sdk.fleet.errors import DefinitionError
from relay_sdk.fleet.js_pattern import to_javascript
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import CHANNEL_RULE, is_channel_name
from relay_sdk.wire.objects import Message
from relay_sdk.wire.patterns import compile_pattern, group_names

TriggerInput = Mapping[str, Any] | Callable[[Message], Mapping[str, Any]]

INPUT_REMEDY = (
    "Name a group in the pattern, as in (?P<field>\\w+), give on_message an input=, or give the field a default."
)
_PATTERN_SYNTAX = re.compile(r"^\^|\\[dwsb]|\(\?|\.[*+]|\][*+]|\[\w-\w|\[[A-Z][a-z]\]|\(\w+\|")


@dataclass(frozen=True)
class MessageTrigger:
    """What `on_message` returns. `define_node` checks it."""

    action: str
    channel: str | None
    match: str | re.Pattern[str] | None
    mention: bool
    ignore_case: bool
    input: TriggerInput | None


def on_message(
    action: str,
    *,
    channel: str | None = None,
    match: str | re.Pattern[str] | None = None,
    mention: bool = False,
    ignore_case: bool = False,
    input: TriggerInput | None = None,
) -> MessageTrigger:
    """Invoke `action` for each channel message that meets all the given conditions.

    A string `match` is a literal substring. A pattern's named groups become the action's input. `input` adds to
    them: a mapping gives values for groups to override, and a function of the message has the last word.
    `mention=True` requires that the message mentions someone.
    """
    return MessageTrigger(action, channel, match, mention, ignore_case, input)


def identity(action: str, channel: str | None, pattern: str | None, mention: bool | None) -> str:
    """Two triggers with the same identity fire on the same messages."""
    return json.dumps([action, (channel or "").removeprefix("#"), pattern or "", bool(mention)], ensure_ascii=False)


@dataclass(frozen=True)
class DeclaredTrigger:
    """A trigger in the form that a broker stores."""

    action: str
    channel: str | None
    pattern: str | None
    mention: bool
    input: TriggerInput | None
    literal: str | None = None
    """The `match`, if that was a string."""

    @property
    def looks_like_a_pattern(self) -> bool:
        return _PATTERN_SYNTAX.search(self.literal or "") is not None

    @cached_property
    def identity(self) -> str:
        return identity(self.action, self.channel, self.pattern, self.mention)

    @cached_property
    def groups(self) -> list[str]:
        return group_names(self.pattern or "")

    @cached_property
    def _regex(self) -> regress.Regex:
        return compile_pattern(self.pattern or "")

    def matches(self, message: Message) -> bool:
        return (
            self.channel in (None, message.channel_name)
            and (not self.mention or bool(message.mentions))
            and self._regex.find(message.text) is not None
        )

    def input_for(self, message: Message) -> Json:
        captured: Json = {}
        if self.groups and (found := self._regex.find(message.text)):
            text = message.text.encode()  # regress counts in bytes
            captured = {name: text[span].decode() for name in self.groups if (span := found.named_group(name))}
        if callable(self.input):
            return {**captured, **self.input(message)}
        return {**(self.input or {}), **captured}


def declare(trigger: MessageTrigger) -> DeclaredTrigger:
    if not isinstance(trigger, MessageTrigger):
        raise DefinitionError(f"A trigger is made by on_message(...), and {type(trigger).__name__} is not")
    if not isinstance(trigger.action, str) or not trigger.action.strip():
        raise DefinitionError('on_message takes the name of a capability first, as in on_message("run:test", ...)')
    action, match = trigger.action.strip(), trigger.match

    def refuse(problem: str) -> DefinitionError:
        return DefinitionError(f"The trigger for {action!r}: {problem}")

    channel = trigger.channel.strip().removeprefix("#") if isinstance(trigger.channel, str) else trigger.channel
    if trigger.channel and not (isinstance(channel, str) and is_channel_name(channel)):
        raise refuse(f"{trigger.channel!r} is not a channel name, which has {CHANNEL_RULE}")
    if not isinstance(trigger.mention, bool):
        raise refuse("mention is True or False. To wait for one agent's name, use match='@name'")
    if not (trigger.input is None or isinstance(trigger.input, Mapping) or callable(trigger.input)):
        raise refuse("input is a dict, or a function from the message to a dict")
    source = match.pattern if isinstance(match, re.Pattern) else match
    if not isinstance(source, str | None):
        raise refuse("match is a string, or re.compile() of one")
    try:
        pattern = to_javascript(match, ignore_case=trigger.ignore_case) if match else None
    except DefinitionError as error:
        raise refuse(f"{str(source)[:200]!r} cannot be used: {error}") from None
    return DeclaredTrigger(
        action,
        channel or None,
        pattern or None,
        trigger.mention,
        trigger.input,
        match if isinstance(match, str) else None,
    )
