"""Each crash point and each reply, as a row."""

import random

import pytest

from bridge.client import Backoff, Reply
from bridge.daemon.decisions import Delivery, Facts, Step, after_report, ending, next_step, refuses_health
from bridge.protocol import Diagnostic
from bridge.state.journal import Entry, Report
from bridge.state.runs import Progress

DONE = Report(body={"status": "succeeded"})
SPAWNED = {"step": "spawned", "nonce": "n"}
STOPPING = {"stopping": {"reason": "stopped", "resume": False}}


def entry(**fields):
    return Entry(machine_id="m", id="c", type="start_agent", run_id="r", lease_id="l", at=0, **fields)


@pytest.mark.parametrize(
    ("journal", "facts", "step"),
    [
        ({}, {}, Step.NOTHING),
        ({}, {"has_token": True}, Step.LAUNCH),
        ({"step": "accepted"}, {}, Step.NOTHING),
        ({"step": "accepted"}, {"has_token": True}, Step.LAUNCH),
        (STOPPING, {"has_token": True}, Step.CALL_OFF),
        ({"outcome": DONE}, {"has_token": True}, Step.NOTHING),
        ({"step": "spawning", "nonce": "n"}, {"has_token": True}, Step.CLOSE),
        (SPAWNED, {"has_token": True}, Step.CLOSE),
        (SPAWNED, {"has_token": True, "alive": True}, Step.WATCH),
        (SPAWNED, {"alive": True, "ready": True, "overdue": True}, Step.SUCCEED),
        (SPAWNED, {"alive": True, "overdue": True}, Step.TIME_OUT),
        (SPAWNED, {"ready": True}, Step.CLOSE),
        (SPAWNED | STOPPING, {"alive": True}, Step.STOP),
        (SPAWNED | {"outcome": DONE}, {"alive": True, "overdue": True}, Step.WATCH),
        (SPAWNED | {"outcome": DONE}, {"has_token": True}, Step.CLOSE),
        (SPAWNED | STOPPING | {"outcome": DONE}, {"alive": True}, Step.STOP),
        (SPAWNED | {"outcome": DONE, "exit": DONE}, {"has_token": True}, Step.NOTHING),
    ],
)
def test_the_next_step(journal, facts, step):
    assert next_step(entry(**journal), Facts(**facts)) is step


SIGNED_OUT = Diagnostic(code="runtime_unauthenticated", message="Sign in")


@pytest.mark.parametrize(
    ("journal", "progress", "watched", "expected"),
    [
        ({}, {}, False, ("runner_exited", "crashed", False)),
        ({"outcome": DONE}, {}, False, ("runner_exited", "crashed", True)),
        ({"outcome": DONE}, {}, True, ("runner_exited", "crashed", False)),
        ({"outcome": DONE}, {"ended": "signal"}, False, ("start_interrupted", "restart", True)),
        ({"outcome": DONE}, {"ended": "signal"}, True, ("start_interrupted", "stopped", False)),
        ({"outcome": DONE}, {"ended": "run_inactive"}, False, ("start_interrupted", "stopped", False)),
        ({"outcome": DONE} | STOPPING, {}, False, ("start_interrupted", "stopped", False)),
        ({"stopping": {"reason": "restart", "resume": True}}, {}, True, ("start_interrupted", "restart", True)),
        ({}, {"ended": "failed", "diagnostic": SIGNED_OUT}, False, ("runtime_unauthenticated", "exited", False)),
    ],
)
def test_how_a_run_ended(journal, progress, watched, expected):
    failure, exit = ending(entry(**SPAWNED, **journal), Progress(**progress), watched=watched, exit_code=None)
    assert (failure.diagnostic.code, exit.reason, exit.resume) == expected


@pytest.mark.parametrize(
    ("reply", "delivery"),
    [
        (Reply(200, {}), Delivery.DELIVERED),
        (Reply(200, {"id": "c"}), Delivery.DELIVERED),
        (Reply(200, {"message": "maintenance"}), Delivery.RETRY),
        (Reply(200), Delivery.RETRY),
        (Reply(405), Delivery.USE_LEASE),
        (Reply(501, code="endpoint_unsupported"), Delivery.USE_LEASE),
        (Reply(404, code="command_missing"), Delivery.QUARANTINE),
        (Reply(409, code="outcome_conflict"), Delivery.QUARANTINE),
        (Reply(422, code="validation_failed"), Delivery.QUARANTINE),
        (Reply(422), Delivery.RETRY),
        (Reply(401, code="machine_revoked"), Delivery.UNAUTHORIZED),
        (Reply(409, code="lease_lost"), Delivery.RETRY),
        *((Reply(status), Delivery.RETRY) for status in (None, 302, 403, 404, 429, 500, 502)),
    ],
)
def test_what_a_reply_to_a_report_means(reply, delivery):
    assert after_report(reply) is delivery


def test_only_a_422_that_names_health_is_a_reason_to_leave_it_out():
    replies = [Reply(422, fields={"health": []}), Reply(422, fields={"healthy": []}), Reply(400, fields={"health": []})]
    assert [*map(refuses_health, replies)] == [True, False, False]


def test_pauses_lie_between_the_servers_minimum_and_8_seconds():
    random.seed(1)
    backoff = Backoff()
    pauses = [backoff.next(0.5) for _ in range(200)]
    assert (pauses[0] <= 1, 0.5 <= min(pauses[10:]) < 1, 7 < max(pauses) <= 8) == (True, True, True)
    backoff.reset()
    assert (backoff.next(0.5) <= 1, backoff.next(0.5, Reply(429, retry_after=30))) == (True, 30)
