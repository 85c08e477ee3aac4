"""Requests that are held until something happens."""

import asyncio

from relay_sdk.wire.codec import Json

Waiter = asyncio.Future[Json | None]


class Waiters:
    def __init__(self) -> None:
        self._waiting: dict[tuple[str, str], dict[Waiter, asyncio.TimerHandle]] = {}
        self.closed = False
        """The server is stopping, so nothing waits any more."""

    def add(self, workspace_id: str, key: str, timeout: float) -> Waiter:
        """A future for the answer that comes with the wake. It gives None without one, or after `timeout`."""
        loop = asyncio.get_running_loop()
        waiter: Waiter = loop.create_future()
        place = (workspace_id, key)
        timeout = 0 if self.closed else timeout
        self._waiting.setdefault(place, {})[waiter] = loop.call_later(timeout, self._give_up, place, waiter)
        return waiter

    def drop(self, workspace_id: str, key: str, waiter: Waiter) -> None:
        if timer := self._waiting.get((workspace_id, key), {}).get(waiter):
            timer.cancel()
            self._give_up((workspace_id, key), waiter)

    def wake(self, workspace_id: str, key: str, answer: Json | None) -> None:
        for waiter, timer in self._waiting.pop((workspace_id, key), {}).items():
            timer.cancel()
            if not waiter.done():
                waiter.set_result(answer)

    def wake_all(self, workspace_id: str | None = None) -> None:
        for place in list(self._waiting):
            if workspace_id in (None, place[0]):
                self.wake(*place, None)

    def close(self) -> None:
        self.closed = True
        self.wake_all()

    def _give_up(self, place: tuple[str, str], waiter: Waiter) -> None:
        del self._waiting[place][waiter]
        if not self._waiting[place]:
            del self._waiting[place]
        if not waiter.done():
            waiter.set_result(None)
