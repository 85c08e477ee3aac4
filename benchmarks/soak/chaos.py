"""The kills and the faults."""

import random
from collections import Counter

from benchmarks import processes
from benchmarks.soak.world import World

_PATHS = ["*/invoke", "*/messages", "/api/bridge/*", "*/claim", "*/accept", "*/outcome", "/api/agent/*", "/v1/triggers"]
_FRAMES = ["action.invoke", "action.result", "node.register", "node.heartbeat", "reply"]


class Chaos:
    def __init__(self, world: World, dice: random.Random) -> None:
        self.kills: Counter[str] = Counter()
        self.fault_hits = 0
        self._world = world
        self._dice = dice

    def kill_one(self) -> None:
        """With SIGKILL. It is started again at once, and the next kill may come before it is ready."""
        world, dice = self._world, self._dice
        kind = dice.choice(["emulator", "emulator", "node", "node", "daemon", *(["database"] if world.cluster else [])])
        self.kills[kind] += 1
        if kind == "daemon":
            bridge = dice.choice(world.bridges)
            bridge.kill()
            bridge.start(wait=False)
        elif kind == "database" and dice.random() < 0.7:
            world.cluster.drop_connections(world.cluster.url())
        elif kind == "database":
            world.wait_for_emulators()  # one that cannot open its database at the start says so, and exits
            world.cluster.stop()
            world.cluster.start()
        else:
            program = dice.choice(world.emulators if kind == "emulator" else world.nodes)
            program.kill()
            program.start()

    def clear_faults(self) -> None:
        faults = self._world.lab.faults
        self.fault_hits += sum(fault["hits"] for fault in processes.patiently(faults.list))
        processes.patiently(faults.clear)

    def change_faults(self) -> None:
        """Only those that a network can cause: it never drops one frame and carries on."""
        self.clear_faults()
        dice = self._dice
        on_requests = dice.choice(["error", "delay", "drop_request", "drop_response", "duplicate"])
        on_frames = dice.choice(["delay", "duplicate", "disconnect"])
        for effect, where in (
            (on_requests, {"path": dice.choice(_PATHS)}),
            (on_frames, {"frame": dice.choice(_FRAMES)}),
        ):
            if (effect, where.get("path")) != ("duplicate", "*/messages"):  # a CrewX message has no key
                where |= {"times": dice.randint(1, 3), "delay_ms": dice.randint(1, 300) if effect == "delay" else None}
                processes.patiently(lambda: self._world.lab.faults.add(effect, optional=True, **where))  # noqa: B023
