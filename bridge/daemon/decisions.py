"""What to do next, from the facts alone. A daemon that has just started asks the same questions as one that has not."""

from dataclasses import dataclass
from enum import Enum, auto

from bridge.client import Reply
from bridge.protocol import Diagnostic, Exit, Outcome
from bridge.state.journal import Entry
from bridge.state.runs import Progress

SUCCEEDED = Outcome(status="succeeded")
INTERRUPTED = Diagnostic(code="start_interrupted", message="The run was stopped before its agent was ready")


class Step(Enum):
    NOTHING = auto()
    """It is finished, or must wait to be delivered again."""
    CALL_OFF = auto()
    LAUNCH = auto()
    WATCH = auto()
    SUCCEED = auto()
    TIME_OUT = auto()
    STOP = auto()
    CLOSE = auto()


@dataclass(frozen=True)
class Facts:
    has_token: bool = False
    """This process has been given the start. A run token is never journaled."""
    alive: bool = False
    ready: bool = False
    overdue: bool = False


def next_step(start: Entry, facts: Facts) -> Step:
    if not start.has_runner:
        if start.outcome is not None:
            return Step.NOTHING
        return Step.CALL_OFF if start.stopping else Step.LAUNCH if facts.has_token else Step.NOTHING
    if not facts.alive:
        return Step.CLOSE
    if start.outcome is None and facts.ready:
        return Step.SUCCEED
    if start.stopping:
        return Step.STOP
    return Step.TIME_OUT if start.outcome is None and facts.overdue else Step.WATCH


def ending(start: Entry, progress: Progress, *, watched: bool, exit_code: int | None) -> tuple[Outcome, Exit]:
    """The runner has gone. Gives the start's outcome, for use only if it has none, and the run's exit.

    `watched` is whether this daemon saw it alive. If not, it went with the last daemon or with the machine.
    """
    if start.stopping:
        exit = Exit.model_validate(start.stopping)
    elif progress.ended == "failed":
        exit = Exit(reason="exited", diagnostic=progress.diagnostic)
    elif progress.ended == "run_inactive" or (progress.ended and watched):
        exit = Exit(reason="stopped")
    elif progress.ended:
        exit = Exit(reason="restart", resume=start.outcome is not None)
    else:
        message = "The runner was killed" if watched else "The runner did not outlast Bridge's crash, or a reboot"
        diagnostic = Diagnostic(code="runner_exited", message=message)
        exit = Exit(reason="crashed", diagnostic=diagnostic, resume=not watched and start.outcome is not None)
    failure = Outcome(status="failed", diagnostic=exit.diagnostic or INTERRUPTED)
    return failure, exit.model_copy(update={"exit_code": exit_code})


class Delivery(Enum):
    DELIVERED = auto()
    USE_LEASE = auto()
    """The server has no durable outcomes."""
    QUARANTINE = auto()
    UNAUTHORIZED = auto()
    RETRY = auto()


def after_report(reply: Reply) -> Delivery:
    """For an outcome, a completion or an exit. A lost lease is retried: the redelivery brings a new one."""
    if reply.data is not None and (not reply.data or reply.data.keys() & {"id", "run_id", "ok"}):  # not a gateway's
        return Delivery.DELIVERED
    if reply.status == 405 or reply.code == "endpoint_unsupported":
        return Delivery.USE_LEASE
    if reply.status == 401:
        return Delivery.UNAUTHORIZED
    if reply.code in ("command_missing", "run_missing", "outcome_conflict") or (reply.status == 422 and reply.code):
        return Delivery.QUARANTINE
    return Delivery.RETRY


def refuses_health(reply: Reply) -> bool:
    return reply.status == 422 and any(name.partition(".")[0] == "health" for name in reply.fields)


def connection_after(heartbeat: Reply) -> str:
    if "heartbeat_interval_ms" in (heartbeat.data or {}):
        return "connected"
    return "unauthorized" if heartbeat.status == 401 else "rejected" if heartbeat.status == 422 else "unreachable"
