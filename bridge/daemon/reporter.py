"""Delivers the journal's outcomes and exits, for as long as that takes."""

import asyncio

from bridge.client import Backoff, Reply
from bridge.daemon.context import Context, log
from bridge.daemon.decisions import Delivery, after_report
from bridge.errors import BridgeError
from bridge.state.journal import Entry, Report, Which


async def keep_reporting(context: Context) -> None:
    backoff = Backoff()
    while True:
        try:
            failure = await report_pending(context)
        except BridgeError as error:
            log.error("%s", error)
            failure = Reply(None)
        if failure is None:
            backoff.reset()
        await asyncio.sleep(failure.retry_after or 0 if failure else 0)
        await context.report_due.ring_or(backoff.next() if failure else None)


async def report_pending(context: Context) -> Reply | None:
    """One attempt at each, so that one which is stuck holds up no other. Gives a reply that calls for another round."""
    failure = None
    for entry in context.own_entries():
        for which, report in entry.reports.items():
            if report.state != "pending" or context.state.connection == "unauthorized":
                continue
            reply = await _send(context, entry, which, report)
            match after_report(reply):
                case Delivery.DELIVERED:
                    context.journal.change(entry, **{which: report.model_copy(update={"state": "delivered"})})
                case Delivery.QUARANTINE:
                    _quarantine(context, entry, which, report, reply)
                case _ if reply.retry_after or reply.status is None:
                    return reply
                case _:
                    failure = reply
    return failure


async def _send(context: Context, entry: Entry, which: Which, report: Report) -> Reply:
    if which == "exit":
        return await context.call("POST", f"runs/{entry.run_id}/exit", report.body)
    reply = await context.call("PUT", f"commands/{entry.id}/outcome", report.body)
    if after_report(reply) is Delivery.USE_LEASE:
        lease_id = (context.journal.find(*entry.key) or entry).lease_id
        return await context.call("POST", f"commands/{entry.id}/complete", report.body | {"lease_id": lease_id})
    return reply


def _quarantine(context: Context, entry: Entry, which: Which, report: Report, reply: Reply) -> None:
    context.journal.change(entry, **{which: report.model_copy(update={"state": "quarantined", "problem": str(reply)})})
    remedy = "No commands are claimed until `crewx-bridge outcomes` has dealt with it."
    log.error("The server rejected the %s of %s (%s). %s", which, entry.id, reply, remedy)
    context.claiming_changed.set()
    context.heartbeat_due.set()
