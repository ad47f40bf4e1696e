"""The real ready queue on a fake clock, with workers and clients that are only numbers."""

import random
from collections import Counter, deque
from dataclasses import dataclass, field

import pytest

from prefork.lending import ready_queue, refusals
from prefork.lending.overload import Overload, Regime
from prefork.lending.parking import Client

STEP, REVIEW = 0.005, 0.05


class Queue(ready_queue.ReadyQueue):
    """Its socket is a deque."""

    def __init__(self, refuse):
        super().__init__(refuse)
        self.close()
        self.socket = deque()

    def _offer(self, client):
        self.lent[client.fd] = client
        client.ticket = client.fd
        self._offers.append(client)
        self.socket.append(client)
        return True

    def recount(self):
        while len(self._offers) > len(self.socket):
            self._offers.popleft()
            self._taken += 1

    def _recall(self):
        self.waiting = deque(sorted((*self.socket, *self.waiting), key=lambda each: each.since))
        while self.socket:
            del self.lent[self.socket.pop().fd]
        self._offers.clear()


@dataclass
class World:
    service: float
    lanes: int = 2
    max_queue: int = 1024
    seed: int = 1
    now: float = 0.0
    gives_up_at: list = field(default_factory=list)
    served: list = field(default_factory=list)  # who, when it came, and when it was answered in time
    refused: Counter = field(default_factory=Counter)
    on_answer: object = lambda: None

    def __post_init__(self):
        self.queue = Queue(lambda client, cause: self.refused.update([cause.name]))
        self.queue.lanes = self.lanes or 100
        self.running = [None] * self.lanes

    def arrive(self, patience):
        self.gives_up_at.append(self.now + patience)
        self.queue.add(Client(len(self.gives_up_at) - 1, 0))

    def has_left(self, fd):
        return self.now >= self.gives_up_at[fd]

    def run(self, seconds, rate=0, patience=lambda: 1e9):
        rng = random.Random(self.seed)
        due = self.now + rng.expovariate(rate) if rate else 1e9
        for step in range(round(seconds / STEP)):
            self.now += STEP
            while due <= self.now:
                self.arrive(patience())
                due += rng.expovariate(rate)
            for lane in range(self.lanes):
                self._work(lane)
            if not step % round(REVIEW / STEP):
                self.queue.review(self.now, self.max_queue, 60)
            self.queue.advance(self.now)

    def _work(self, lane):
        if (job := self.running[lane]) and self.now >= job[1] - 1e-9:
            self.running[lane] = None
            del self.queue.lent[job[0].fd]
            if not self.has_left(job[0].fd):
                self.served.append((job[0].fd, job[0].since, self.now))
                self.on_answer()
        while not self.running[lane] and self.queue.socket:
            client = self.queue.socket.popleft()
            if self.has_left(client.fd):
                self.queue.note_abandoned(self.queue.lent.pop(client.fd))
            else:
                self.running[lane] = (client, self.now + self.service)


@pytest.fixture
def make(monkeypatch):
    def make(*arguments, **options):
        world = World(*arguments, **options)
        monkeypatch.setattr(ready_queue, "monotonic", lambda: world.now)
        monkeypatch.setattr(refusals, "departed", lambda fds: {fd: False for fd in fds if world.has_left(fd)})
        monkeypatch.setattr(refusals, "is_abandoned", world.has_left)
        return world

    return make


@pytest.mark.parametrize("service", [0.01, 0.05, 0.2])
@pytest.mark.parametrize("factor", [1.5, 5])
@pytest.mark.parametrize("patience", [1, 10])
def test_an_overloaded_queue_serves_at_capacity_and_recovers(make, service, factor, patience):
    world = make(service)
    capacity = world.lanes / service
    world.run(45, capacity * factor, lambda: patience)
    assert len(world.served) >= 0.9 * capacity * 45
    assert world.refused["OVERLOADED"]
    world.run(2, capacity / 10, lambda: patience)
    began, refused = world.now, world.refused["OVERLOADED"]
    world.run(5, capacity / 10, lambda: patience)
    assert max(done - came for _, came, done in world.served if came > began) < 2.5 * service
    assert (world.refused["OVERLOADED"], world.queue.overload.regime) == (refused, Regime.IN_ORDER)


def test_a_handler_that_takes_half_the_patience_is_given_fresh_requests(make):
    world = make(0.5)
    world.run(45, 12, lambda: 1)
    assert len(world.served) >= 0.9 * 4 * 45


@pytest.mark.parametrize("seed", range(3))
def test_a_lull_in_a_mild_overload_does_not_let_the_backlog_grow_again(make, seed):
    world = make(0.1, seed=seed)
    world.run(50, 30, lambda: 10)
    world.run(2)
    assert not world.queue


@pytest.mark.parametrize("patience", [1, 10])
def test_patient_clients_are_not_refused_two_seconds_after_an_overload(make, patience):
    world = make(0.02)
    world.run(patience + 5, 200, lambda: patience)
    world.run(2)
    refused = world.refused.copy()
    for _ in range(500):
        world.arrive(1e9)
    world.run(6)
    assert world.refused == refused


def test_clients_of_mixed_patience_are_served_at_capacity(make):
    world, rng = make(0.02), random.Random(2)
    world.run(40, 300, lambda: rng.choice([1, 1, 1, 3, 10, 1e9]))
    assert len(world.served) >= 0.9 * 100 * 40


@pytest.mark.parametrize("clients, service", [(200, 0.05), (20, 5), (1000, 0.02)])
def test_patient_clients_are_served_in_order_and_never_refused(make, clients, service):
    world = make(service)
    world.on_answer = lambda: world.arrive(1e9)
    for _ in range(clients):
        world.arrive(1e9)
    world.run(70)
    order = [who for who, _, _ in world.served]
    assert order == sorted(order) and len(order) > clients
    assert not world.refused


@pytest.mark.parametrize("impatient_first", [False, True])
def test_a_few_clients_that_leave_cost_the_patient_ones_nothing(make, impatient_first):
    world = make(0.05)
    world.on_answer = lambda: world.arrive(1e9)
    for patience in [0.5] * 40 * impatient_first + [1e9] * 200:
        world.arrive(patience)
    world.run(30, rate=3, patience=lambda: 1)
    assert set(world.refused) == {"CLIENT_LEFT"}
    assert max(done - came for _, came, done in world.served) < 7


@pytest.mark.parametrize("awaiting", [True, False])
def test_a_burst_may_pass_the_limit_only_while_more_and_more_of_it_runs_at_once(make, awaiting):
    world = make(0.005, lanes=0 if awaiting else 10)
    for _ in range(5000):
        world.arrive(1e9)
    for _ in range(60):
        world.run(REVIEW)
        if awaiting:
            for _ in range(min(100, len(world.queue.socket))):
                world.queue.socket.popleft()
    assert set(world.refused) == (set() if awaiting else {"QUEUE_FULL"})


def test_order_returns_when_clients_stop_leaving():
    overload = Overload()
    for step in range(10):
        overload.note_departure(now=step / 10, waited=1, oldest=1)
    assert overload.regime is Regime.SHEDDING
    overload.review(now=4, oldest=0.4)
    assert overload.regime is Regime.IN_ORDER


def test_a_queue_whose_clients_could_not_be_told_why_lets_them_wait(make):
    world = make(0.02)
    world.queue.sheds = False
    world.run(20, 300, lambda: 1)
    assert set(world.refused) == {"CLIENT_LEFT"}
    assert len(world.served) >= 0.9 * 100 * 20
