"""A pool outgrows its size only as far as there is room. `World` checks that at every start of a worker."""

import math

import pytest

from prefork.process.memory import free_memory
from prefork.supervisor import headroom
from prefork.supervisor import records as r
from prefork.supervisor.records import Phase
from tests.policy.world import CLEAN, World, pool


def reloading(size, **room):
    world = World(pool(size), **room).settle()
    release = world.reload()
    world.step()
    world.load(release)
    world.step()
    return world


@pytest.mark.parametrize("room", [{"max_surge": 2}, {"memory": 6}])
def test_a_reload_goes_on_only_as_draining_workers_exit(room):
    world = reloading(4, **room)
    for new in (5, 6):
        world.ready(new)
        world.step()
    assert (world.ids(Phase.DRAINING), world.ids(Phase.STARTING)) == ([1, 2], [])
    world.exit(2, CLEAN)
    world.step()
    assert world.ids(Phase.STARTING) == [7]
    assert world.settle().actions(r.Reloaded)[0].failure is None and not world.actions(r.MakingRoom)


@pytest.mark.parametrize("room", [{"max_surge": 0}, {"memory": 2}])
def test_with_no_room_at_all_one_old_worker_goes_first_and_comes_back_if_the_new_fails(room):
    world = reloading(2, **room)
    assert (world.ids(Phase.DRAINING), world.ids(Phase.READY)) == ([1], [2])
    world.exit(1, CLEAN)
    world.step()
    world.exit(3)
    assert world.settle().actions(r.Reloaded)[0].failure
    assert [world.processes[each].release.id for each in world.ids(Phase.READY)] == [1, 1]


def test_recycling_with_no_room_takes_one_worker_at_a_time():
    world = World(pool(3), memory=3).settle()
    for worker in world.processes.values():
        world.policy.recycle(worker, "memory")
    for old, new in ((1, 4), (2, 5), (3, 6)):
        for event in (lambda old=old: world.exit(old, CLEAN), lambda new=new: world.ready(new)):
            world.step()
            assert len(world.ids(Phase.READY)) == 2
            event()
    assert world.ids(Phase.READY) == [4, 5, 6]


def test_a_successor_is_expected_to_grow_as_heavy_as_the_worker_that_it_relieves(monkeypatch):
    world = reloading(2)
    world.ready(3)
    for worker in world.processes.values():
        worker.pid = worker.id
    for measure in ("resident_memory", "private_memory"):
        monkeypatch.setattr(headroom.system, measure, {1: 1000, 2: 1000, 3: 100}.get)
    for free, has_room in ((1900, False), (2100, True)):
        monkeypatch.setattr(headroom, "free_memory", lambda free=free: free)
        assert headroom.for_worker("http", world.processes.values()) == has_room


@pytest.mark.parametrize(
    "group, mount, limit, usage, prefix",
    [
        ("0:", "cgroup2 cgroup2 rw", "memory.max", "memory.current", ""),
        ("4:memory", "cgroup cgroup rw,memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_free_memory_is_the_least_that_the_host_or_a_cgroup_has(
    tmp_path, write, group, mount, limit, usage, prefix
):
    assert free_memory(tmp_path) == math.inf
    write("proc/meminfo", "MemTotal:  100 kB\nMemAvailable:   8 kB\n")
    write("proc/self/cgroup", f"{group}:/pod/app\n")
    write("proc/self/mountinfo", f"31 25 0:27 / /cg rw - {mount}\n")
    write(f"cg/pod/app/{limit}", "max\n")
    assert free_memory(tmp_path) == 8192
    write(f"cg/pod/{limit}", "5000\n")
    write(f"cg/pod/{usage}", "4900\n")
    write("cg/pod/memory.stat", f"anon 9\n{prefix}inactive_file 300\n{prefix}active_file 20\n")
    assert free_memory(tmp_path) == 420
