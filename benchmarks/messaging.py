"""Posting, firing triggers, and reading from a large workspace, over HTTP."""

import asyncio
import itertools
import random
import time

from benchmarks import load, processes

GOAL_READ_MS = 10
GOAL_TRIGGER_MS = 8
SIZES = (10_000, 100_000)
_WORDS = [f"w{rank}" for rank in range(1, 5001)]
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, 5001)))  # as in prose: w1 is in most messages


async def _agent(api, lab, name: str, *channels: str) -> str:
    token = (await api("POST", "/v1/agents", lab.api_key, {"name": name, "auto_join_general": False}))["token"]
    for channel in channels:
        await api("POST", f"/v1/channels/{channel}/join", token)
    return token


async def _timed(call, count: int) -> list[float]:
    durations = []
    for n in range(count):
        started = time.perf_counter()
        await call(n)
        durations.append(time.perf_counter() - started)
    return durations


def _row(name: str, durations: list[float]) -> list:
    return [name, load.p50(durations), load.percentile(durations, 0.99)]


async def _fan_out(members: int) -> list:
    with processes.lab() as lab:
        async with load.api(lab.url) as api:
            tokens = [await _agent(api, lab, f"member-{n}", "general") for n in range(members)]

            async def post(n: int) -> None:
                await api("POST", "/v1/channels/general/messages", tokens[0], {"text": f"message {n}"})

            durations = await _timed(post, 300)
            if len(await api("GET", "/v1/deliveries?limit=200", tokens[-1])) != 200:
                raise SystemExit("A member did not get its deliveries")
    return _row(f"Post to a channel of {members:,} members", durations)


async def _trigger(count: int) -> list:
    with processes.lab() as lab, lab.node():
        async with load.api(lab.url) as api:
            token = await _agent(api, lab, "poster")
            for n in range(count):
                await api("POST", "/v1/triggers", lab.api_key, {"action_name": "stamp", "pattern": rf"[Ss]hip x{n}\b"})
            admin, durations = lab.control(), []
            for n in range(200):
                text, posted_at = f"please ship x{n * 7 % count} when the build is green", time.time()
                await api("POST", "/v1/channels/general/messages", token, {"text": text})
                await asyncio.sleep(0.02)  # polling sooner would compete with what is being timed
                while True:
                    (latest,) = admin.call("GET", f"/{lab.workspace_id}/invocations", limit=1)["invocations"] or [None]
                    if latest and latest["output"] and latest["output"]["started_at"] > posted_at:
                        break
                durations.append(latest["output"]["started_at"] - posted_at)
    return _row(f"Post until the handler starts, {count:,} triggers", durations)


async def _reads() -> tuple[list[list], float]:
    dice, medians = random.Random(7), {}
    with processes.lab() as lab:
        async with load.api(lab.url) as api:
            await api("POST", "/v1/channels", lab.api_key, {"name": "quiet"})
            reader, writer = await _agent(api, lab, "reader", "general"), await _agent(api, lab, "writer")
            ids, remaining = [], iter(())

            async def fill() -> None:
                for n in remaining:
                    text = " ".join(dice.choices(_WORDS, cum_weights=_WEIGHTS, k=14)) + (
                        " @reader" if n % 50 == 0 else ""
                    )
                    channel = "quiet" if n % 100 == 1 else "general"
                    ids.append((await api("POST", f"/v1/channels/{channel}/messages", writer, {"text": text}))["id"])

            reads = {
                "List the newest 50": lambda: "/v1/channels/general/messages",
                "List 50 from anywhere in the history": lambda: (
                    f"/v1/channels/general/messages?before={dice.choice(ids[99:])}"
                ),
                "Inbox, with everything unread": lambda: "/v1/inbox",
                "Search, a rare word": lambda: f"/v1/search?q={dice.choice(_WORDS[500:1500])}",
                "Search, two ordinary words": lambda: (
                    f"/v1/search?q={dice.choice(_WORDS[5:20])}+{dice.choice(_WORDS[20:50])}"
                ),
                "Search, a word in most messages": lambda: "/v1/search?q=w1",
                "Search, that word in a quiet channel": lambda: "/v1/search?q=w1&channel=quiet",
            }
            for size in SIZES:
                remaining = iter(range(len(ids), size))
                await asyncio.gather(*(fill() for _ in range(load.CONCURRENCY)))
                for name, path in reads.items():

                    async def read(_: int, path=path) -> None:
                        if not await api("GET", where := path(), reader):
                            raise SystemExit(f"{where} found nothing")

                    medians.setdefault(name, []).append(load.p50(await _timed(read, 200)))
    return [[name, *figures] for name, figures in medians.items()], max(figures[-1] for figures in medians.values())


async def run() -> bool:
    print("Posting\n")
    posts = [await _fan_out(100), await _fan_out(1000), *[await _trigger(count) for count in (10, 1000, 10_000)]]
    load.print_table(["One at a time", "p50 ms", "p99 ms"], posts)
    rows, slowest = await _reads()
    print("Reading\n")
    load.print_table(["p50 ms", *(f"{size:,} messages" for size in SIZES)], rows)
    return load.goals(
        (f"reads within {GOAL_READ_MS} ms at {SIZES[-1]:,} messages", slowest <= GOAL_READ_MS),
        (f"a handler within {GOAL_TRIGGER_MS} ms of a post, with 1,000 triggers", posts[3][1] <= GOAL_TRIGGER_MS),
    )
