"""The background workers that match stored messages against triggers.

A job is read, matched outside any transaction, and then deleted in the same commit as its firings. So each match
fires exactly once, whenever the emulator is killed.

A trigger whose pattern has once overrun is matched in a second lane, where it delays only its own kind.
"""

import asyncio
import logging
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from broker_emulator.core.errors import Refusal
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.tx import Tx
from broker_emulator.relay.tables import Channel, Message, Trigger, TriggerJob, TriggerSet
from broker_emulator.relay.triggers import firing, jobs
from broker_emulator.relay.triggers.matcher import Matcher, Overrun
from relay_sdk.wire.names import mentions

logger = logging.getLogger("broker_emulator")

EXPLAINED = 20
"""For one message, the journal says why this many triggers did not fire, and counts the rest."""

_BATCH = 32
_CACHED_WORKSPACES = 64


class Rule(NamedTuple):
    """The part of a trigger that matching reads."""

    id: str
    action: str
    enabled: bool
    channel: str | None
    mention: bool | None
    pattern: str | None
    slow: bool


@dataclass
class Evaluation:
    job: TriggerJob
    message: Message
    channel_name: str
    candidates: list[Rule] = field(default_factory=list)
    """They meet every condition but the pattern, which is still to be tried."""
    deferred: list[Rule] = field(default_factory=list)
    passed_over: list[tuple[Rule, str]] = field(default_factory=list)
    found: set[str] = field(default_factory=set)
    overran: set[str] = field(default_factory=set)


class Lane:
    def __init__(self, runtime: Runtime, name: str) -> None:
        self._runtime = runtime
        self._name = name
        self._matcher = Matcher()
        self._rules: dict[str, tuple[str, list[Rule]]] = {}

    async def run(self) -> None:
        nudged = self._runtime.nudges[self._name]
        try:
            while True:
                nudged.clear()
                try:
                    if not await self._work():
                        await nudged.wait()
                except (OSError, Refusal) as error:
                    logger.error("Matching triggers failed, and will be tried again: %s", error)
                    await asyncio.sleep(1)
        finally:
            self._matcher.close()

    async def _work(self) -> bool:
        """Returns whether more may be waiting."""
        store = self._runtime.store
        batch = await store.run(self._read)
        overran = False
        for done, evaluation in enumerate(batch, 1):
            if overran := await self._match(evaluation):
                del batch[done:]  # the rest are read again, with that trigger known to be slow
                break
        outcomes = [store.run(partial(_conclude, evaluation=each), each.job.workspace_id) for each in batch]
        for outcome in await asyncio.gather(*outcomes, return_exceptions=True):
            if isinstance(outcome, Refusal) and outcome.code != "workspace_not_found":
                raise outcome
        return overran or len(batch) == _BATCH

    async def _match(self, evaluation: Evaluation) -> bool:
        """Returns whether a pattern overran."""
        patterns = list({rule.pattern: None for rule in evaluation.candidates if rule.pattern})
        while True:
            try:
                evaluation.found = await self._matcher.search(evaluation.message.text, patterns)
            except Overrun as overrun:
                evaluation.overran.add(overrun.pattern)
                patterns.remove(overrun.pattern)
            else:
                return bool(evaluation.overran)

    def _read(self, tx: Tx) -> list[Evaluation]:
        batch = []
        for job in tx.run(jobs.WAITING[self._name], limit=_BATCH):
            tx.lock(job.workspace_id)
            tx.workspace_id = job.workspace_id
            if (message := tx.find(Message, id=job.message_id)) is None:  # another replica has emptied the workspace
                continue
            batch.append(Evaluation(job, message, tx.get(Channel, id=message.channel_id).name))
            _sort_out(batch[-1], self._rules_of(tx))
        return batch

    def _rules_of(self, tx: Tx) -> list[Rule]:
        """Cached under the stored revision, so the cache cannot be stale."""
        revision = tx.get(TriggerSet).revision
        cached = self._rules.pop(tx.workspace_id, None)
        if cached is None or cached[0] != revision:
            triggers = tx.all(Trigger)
            cached = (
                revision,
                [Rule(t.id, t.action_name, t.enabled, t.channel, t.mention, t.pattern, t.slow) for t in triggers],
            )
        self._rules[tx.workspace_id] = cached
        if len(self._rules) > _CACHED_WORKSPACES:
            del self._rules[next(iter(self._rules))]
        return cached[1]


def _sort_out(evaluation: Evaluation, rules: list[Rule]) -> None:
    only, channel = evaluation.job.trigger_id, evaluation.channel_name
    mentions_someone = bool(mentions(evaluation.message.text))
    made_later = f"trg_{evaluation.message.id}"
    for rule in rules:
        if rule.id > made_later or (only and rule.id != only):
            continue
        if not rule.enabled:
            evaluation.passed_over.append((rule, "disabled"))
        elif rule.channel and rule.channel != channel:
            evaluation.passed_over.append((rule, "channel"))
        elif rule.mention and not mentions_someone:
            evaluation.passed_over.append((rule, "mention"))
        elif rule.slow and not only:
            evaluation.deferred.append(rule)
        else:
            evaluation.candidates.append(rule)


def _conclude(tx: Tx, evaluation: Evaluation) -> None:
    job, message = evaluation.job, evaluation.message
    if tx.find(TriggerJob, id=job.id) is None:
        return
    tx.delete(TriggerJob, id=job.id)
    for rule in evaluation.deferred:
        jobs.add(tx, message, from_node=job.from_node, trigger_id=rule.id)
    missed = []
    for rule in evaluation.candidates:
        if rule.pattern and rule.pattern not in evaluation.found and rule.pattern not in evaluation.overran:
            missed.append((rule, "pattern"))
        elif (trigger := tx.find(Trigger, id=rule.id)) is None:
            continue
        elif rule.pattern in evaluation.overran:
            _report_overrun(tx, trigger, message)
        else:
            firing.fire(tx, trigger, message, evaluation.channel_name, from_node=job.from_node)

    missed += evaluation.passed_over
    for rule, reason in missed[:EXPLAINED]:
        firing.note_not_fired(tx, message.id, rule.id, rule.action, reason)
    if len(missed) > EXPLAINED:
        note = f"{len(missed) - EXPLAINED} more triggers did not match"
        tx.note("trigger", message_id=message.id, fired=False, reason="more", note=note)


def _report_overrun(tx: Tx, trigger: Trigger, message: Message) -> None:
    firing.note_not_fired(tx, message.id, trigger.id, trigger.action_name, "pattern_overrun")
    if not trigger.slow:
        logger.warning(
            "The trigger %s for %r did not fire: %s", trigger.id, trigger.action_name, firing.REASONS["pattern_overrun"]
        )
        tx.update(trigger, slow=True)
        jobs.triggers_changed(tx)
