"""Whatever happens, in whatever order, with or without a step between. `World` checks each action, too."""

import math
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from prefork.supervisor import records as r
from prefork.supervisor.records import Phase
from tests.policy.world import BOOT, CLEAN, CRASH, KILLED, World, pool

picks = st.integers(0, 11)
rooms = st.sampled_from([{}, {}, {"max_surge": 0}, {"max_surge": 1}, {"memory": 1}, {"memory": 4}])


def happening(when=lambda _: True, **arguments):
    """A rule that is usually followed by a step, as when the loop's turn brings one event."""

    def decorate(function):
        def apply(self, then_step, **chosen):
            function(self, **chosen)
            if then_step:
                self.step()

        apply.__name__ = function.__name__
        apply = rule(then_step=st.sampled_from([True, True, True, False]), **arguments)(apply)
        return precondition(lambda self: not self.policy.done and when(self))(apply)

    return decorate


def any_worker(self):
    return self.world.processes


class Sequences(RuleBasedStateMachine):
    world = None

    @initialize(
        size=st.integers(1, 3), restart=st.booleans(), jobs=st.booleans(), started=st.booleans(), room=rooms
    )
    def begin(self, size, restart, jobs, started, room):
        others = [pool(1, "job", patient=True, restart=restart), pool(1, "keeper", auxiliary=True)] * jobs
        self.world = World(pool(size, restart=restart), *others, **room)
        self.policy = self.world.policy
        if started:
            self.world.settle()

    def pick(self, number, phase=None):
        workers = [each for each in self.world.processes.values() if phase in (None, each.phase)]
        return workers[number % len(workers)]

    # Processes

    @happening(lambda self: not all(self.world.templates.values()))
    def template_loads(self):
        self.world.load(next(release for release, loaded in self.world.templates.items() if not loaded))

    @happening(lambda self: self.world.templates, n=picks)
    def template_dies(self, n):
        self.world.lose_template(list(self.world.templates)[n % len(self.world.templates)])

    @happening(lambda self: self.world.ids(Phase.STARTING), n=picks)
    def worker_gets_ready(self, n):
        worker = self.pick(n, Phase.STARTING)
        live = [each for each in self.world.processes.values() if each.live]
        self.world.ready(worker.id)
        ousted = [each for each in live if not each.live]
        assert all(each.slot is worker.slot and each.id < worker.id for each in ousted)

    @happening(any_worker, n=picks, status=st.sampled_from([CRASH, KILLED, CLEAN]), killed=st.booleans())
    def worker_exits(self, n, status, killed):
        worker = self.pick(n)
        worker.killed = killed and status is KILLED
        self.world.exit(worker.id, status)

    @happening(seconds=st.sampled_from([0.05, 2, BOOT]))
    def time_passes(self, seconds):
        self.world.now += seconds

    # Requests

    @happening(lambda self: self.can_reload(), size=st.none() | st.integers(1, 3), progress=st.integers(0, 3))
    def reload(self, size, progress):
        self.step()  # as the loop has, since the last reload ended
        if not self.can_reload():
            return
        main, *others = self.policy.current.pools.values()
        release = self.world.reload(pool(size or main.size, restart=main.restart), *others)
        for done in range(progress):  # or few sequences would get far into a reload
            self.step()
            if not done and release in self.world.templates:
                self.world.load(release)
            elif starting := self.world.ids(Phase.STARTING):
                self.world.ready(starting[-1])

    @happening(lambda self: self.policy.candidate)
    def abandon_reload(self):
        self.policy.abandon_reload(self.world.now, "It is superseded.")

    def can_reload(self):
        return self.policy.started and not (self.policy.reloading or self.policy.stopping)

    @happening(size=st.integers(0, 4), hold=st.booleans())
    def scale(self, size, hold):
        self.policy.scale("http", size)
        self.policy.keep_up(hold)

    @happening(any_worker, n=picks, timeout=st.none() | st.just(1))
    def disconnect(self, n, timeout):
        self.policy.disconnect(self.pick(n), self.world.now, timeout)

    @happening(any_worker, n=picks)
    def recycle(self, n):
        self.policy.recycle(self.pick(n), "age")

    @happening(lambda self: self.world.ids(Phase.READY), n=picks, kill=st.booleans())
    def evict(self, n, kill):
        self.policy.evict(self.pick(n, Phase.READY), self.world.now, "timeout", kill)

    @happening(lambda self: len(self.world.history) > 25, at_once=st.booleans())
    def stop(self, at_once):
        self.policy.stop(self.world.now, at_once)

    @precondition(lambda self: self.policy.done)
    @rule()
    def stays_done(self):
        assert self.world.step() == []

    # What always holds after a step

    def step(self):
        world, policy = self.world, self.policy
        serving = [each for each in world.processes.values() if each.phase is Phase.READY]
        stopping = policy.stopping
        actions = world.step()
        assert not (stopping and any(isinstance(each, r.Spawn) for each in actions))
        for worker in serving:  # A step takes a worker from its slot only to stop, or for want of room.
            made_room = r.MakingRoom(worker) in actions and worker.slot.pool in policy.full_pools
            assert worker.live or policy.stopping or worker.slot not in policy.slots or made_room
        for action in actions:
            if isinstance(action, r.Reloaded):
                self.check_outcome(action)
        self.check_slots()
        self.check_progress()

    def check_outcome(self, outcome):
        live = {each.release for each in self.world.processes.values() if each.live}
        assert (self.policy.current is outcome.release) == (outcome.failure is None)
        if not (self.policy.stopping or "cannot start either" in (outcome.failure or "")):
            assert live <= {self.policy.current}

    def check_slots(self):
        workers, policy = self.world.processes.values(), self.policy
        serving = {each.slot: each.id for each in workers if each.phase is Phase.READY}
        assert len(serving) == len(self.world.ids(Phase.READY)), "one worker serves in a slot"
        trying = [w for w in workers if not (w.was_ready or w.deliberate)]  # even if killed for its slowness
        replacing = Counter(w.release for w in trying if w.id > serving.get(w.slot, math.inf))
        assert set(replacing.values()) <= {1}, "one replacement at a time"
        assert len({(slot.pool, slot.index) for slot in policy.slots}) == len(policy.slots)
        unanswered = set(self.world.releases[1:]) - {each.release for each in self.world.actions(r.Reloaded)}
        assert len(unanswered) == policy.reloading

    def check_progress(self):
        """Whatever is waited for has a deadline, or has been sent SIGKILL."""
        world, policy = self.world, self.policy
        for worker in world.processes.values():
            if worker.phase is Phase.STARTING or (worker.phase is Phase.DRAINING and not worker.pool.patient):
                assert world.now < world.deadline <= worker.deadline < math.inf
        behind_a_job = "job" in policy.full_pools and world.ids(Phase.DRAINING)  # which may last any time
        if world.deadline == math.inf and not (policy.done or world.ids(Phase.DYING) or behind_a_job):
            self.check_at_rest()

    def check_at_rest(self):
        policy = self.policy
        assert policy.started and not policy.reloading and not policy.stopping
        live = [each for each in self.world.processes.values() if each.live]
        assert Counter(each.slot for each in live) == Counter(policy.slots)
        assert all(w.phase is Phase.READY and w.release is policy.current and not w.cause for w in live)

    def teardown(self):
        """Once processes behave, all comes right. And a stop ends in Exit even if they answer only SIGKILL."""
        if not (world := self.world):
            return
        if not world.settle().policy.done:
            self.check_at_rest()
            assert set(world.templates) <= {self.policy.current}
            self.policy.stop(world.now)
        while world.step() is not None and not self.policy.done:
            if dying := world.ids(Phase.DYING):
                world.exit(dying[0], KILLED)
            else:
                world.sleep()
        assert isinstance(world.history[-1], r.Exit)
        assert [each.release for each in world.actions(r.Reloaded)] == world.releases[1:]


TestSequences = Sequences.TestCase
TestSequences.settings = settings(settings.get_profile("seeded"), max_examples=150, stateful_step_count=40)
