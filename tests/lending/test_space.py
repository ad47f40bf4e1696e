"""Who is evicted when spill space runs out."""

import os

import pytest

from prefork.net.space import Holding, Space
from prefork.process.roster import SEATS_USED, Roster

MB = 1 << 20


@pytest.fixture
def space():
    roster = Roster.create()
    roster.flags[SEATS_USED] = 1
    yield Space(roster, 0, 100 * MB, lambda: None)
    os.close(roster.fd)


def holder(space, memory=0, disk=0):
    def evict():
        holding.count(-memory, -disk)
        holding.close()

    holding = Holding(space, evict)
    holding.count(memory, disk)
    return holding


def test_a_small_upload_that_pauses_does_not_pay_for_a_large_slow_one(space):
    small, large = holder(space, memory=20_000), holder(space, disk=100 * MB)
    large.moved = 50_000
    assert not space.find_room(MB)
    space.review(0.5)
    assert space.holdings == {small}


def test_a_client_is_not_taken_for_slow_because_it_was_made_to_wait(space):
    for _ in range(50):
        holder(space, disk=2 * MB)
    asker = holder(space, memory=8 * MB)
    asker.paused_for = 0.0
    while not space.find_room(8 * MB):
        space.review(0.5)
        assert asker in space.holdings


def test_of_those_who_wait_for_each_other_the_largest_goes(space):
    smaller, larger = holder(space, disk=40 * MB), holder(space, disk=60 * MB)
    smaller.paused_for = larger.paused_for = 0.0
    for _ in range(4):
        assert space.holdings == {smaller, larger}
        assert not space.find_room(MB)
        space.review(0.5)
    assert space.holdings == {smaller}
