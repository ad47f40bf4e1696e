"""The policy's surroundings, with a fake clock and no processes. It checks each action as it performs it."""

import math
from dataclasses import replace

from prefork.config import Settings
from prefork.process.system import ExitStatus
from prefork.supervisor import records as r
from prefork.supervisor.policy import Policy
from prefork.supervisor.records import Phase

BOOT, GRACE = 60, 30
SETTINGS = Settings(boot_timeout=BOOT, graceful_timeout=GRACE)
CLEAN, CRASH, KILLED = ExitStatus(0), ExitStatus(1), ExitStatus(signal="SIGKILL")


def pool(size, name="http", **traits):
    return r.Pool(name, "entry", "app:app", size, **traits)


class World:
    def __init__(self, *pools, max_surge=None, memory=math.inf):
        """`memory` is how many workers there is room for."""
        self.settings, self.memory = replace(SETTINGS, max_surge=max_surge), memory
        self.now = 1000.0
        self.releases = [r.Release(1, self.settings, {each.name: each for each in pools})]
        self.policy = Policy(self.releases[0], lambda _pool, workers: len(workers) < self.memory)
        self.templates = {}  # by release: whether it has loaded
        self.processes = {}  # by id
        self.drained, self.killed = set(), set()
        self.history = []
        self.step()

    def actions(self, kind):
        return [action for action in self.history if isinstance(action, kind)]

    def ids(self, phase):
        return [each.id for each in self.processes.values() if each.phase is phase]

    @property
    def deadline(self):
        return self.policy.next_deadline(self.now)

    # What can happen. Nothing follows from it until `step`.

    def reload(self, *pools):
        pools = {each.name: each for each in pools} or self.policy.current.pools
        self.releases.append(release := r.Release(len(self.releases) + 1, self.settings, pools))
        self.policy.reload(release)
        return release

    def load(self, release):
        self.templates[release] = True
        self.policy.on_template_ready(release)

    def lose_template(self, release):
        del self.templates[release]
        self.policy.on_template_exit(release, self.now, "The template died.")

    def ready(self, worker_id):
        self.policy.on_ready(self.processes[worker_id], self.now)

    def exit(self, worker_id, status=CRASH, blameless=False):
        self.policy.on_exit(self.processes.pop(worker_id), status, self.now, blameless)

    # Time

    def step(self):
        """Step as the supervisor's loop does, and return the actions."""
        start = len(self.history)
        for _ in range(100):
            seen, actions = self.policy.changes, self.policy.step(self.now)
            for action in actions:
                self._perform(action)
            if not actions and seen == self.policy.changes:
                assert self.policy.step(self.now) == [], "the loop would have gone to sleep too soon"
                return self.history[start:]
        raise AssertionError("the policy does not come to rest")

    def sleep(self):
        """Until the next deadline."""
        assert self.deadline < math.inf
        self.now = self.deadline
        return self.step()

    def settle(self):
        """Every process does promptly what it should, until nothing is left to happen."""
        for _ in range(500):
            self.step()
            if loading := [release for release, loaded in self.templates.items() if not loaded]:
                self.load(loading[0])
            elif leaving := (self.drained | self.killed) & self.processes.keys():
                self.exit(first := min(leaving), KILLED if first in self.killed else CLEAN)
            elif starting := self.ids(Phase.STARTING):
                self.ready(starting[0])
            elif self.deadline < math.inf and not self.policy.done:
                self.sleep()
            else:
                return self
        raise AssertionError("the policy does not settle")

    def _check_room(self, pool):
        surge = sum(each.slot.pool == pool for each in self.processes.values()) - self.policy.size(pool)
        if self.settings.max_surge is not None:
            assert surge <= self.settings.max_surge
        else:
            assert surge <= 0 or len(self.processes) <= self.memory

    def _perform(self, action):
        assert not self.actions(r.Exit), "nothing follows Exit"
        match action:
            case r.StartTemplate(release):
                assert release not in self.templates
                self.templates[release] = False
            case r.StopTemplate(release):
                loaded = self.templates.pop(release, False)
                assert not (loaded and any(each.release is release for each in self.processes.values()))
            case r.Spawn(worker):
                assert self.templates[worker.release], "only a loaded template can fork"
                assert worker.id not in {each.worker.id for each in self.actions(r.Spawn)}
                self.processes[worker.id] = worker
                self._check_room(worker.slot.pool)
            case r.Drain(worker):
                self.drained.add(worker.id)
            case r.Kill(worker):
                self.killed.add(worker.id)
            case r.Started():
                assert not self.actions(r.Started)
            case r.Reloaded(release):
                assert release not in [each.release for each in self.actions(r.Reloaded)]
            case r.Exit():
                assert not self.processes and not self.templates
        self.history.append(action)
