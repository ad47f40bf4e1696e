import math

import pytest

from prefork.supervisor import records as r
from prefork.supervisor.records import Phase
from tests.policy.world import BOOT, CLEAN, CRASH, GRACE, KILLED, World, pool


def running(size=2, *others, **traits):
    return World(pool(size, **traits), *others).settle()


def booting(size=2, **traits):
    world = World(pool(size, **traits))
    world.load(world.policy.current)
    world.step()
    return world


def reloading(size=2, **traits):
    world = running(size, **traits)
    world.reload()
    world.step()
    world.load(world.policy.candidate)
    world.step()
    return world


def told(actions):
    return [(type(each).__name__, each.worker.id) for each in actions if hasattr(each, "worker")]


# Starting


def test_it_has_started_only_when_every_worker_is_ready():
    world = booting()
    world.ready(1)
    assert world.step() == []
    world.ready(2)
    assert world.step() == [r.Started()]


def test_a_worker_that_fails_at_the_first_start_ends_the_server_with_its_cause():
    world = booting()
    world.processes[1].complaint = "No such module."
    world.exit(1)
    assert told(world.step()) == [("Kill", 2)]
    assert world.settle().history[-1] == r.Exit("No such module.")


def test_a_template_that_hangs_at_the_first_start_ends_the_server():
    world = World(pool(2))
    assert "--boot-timeout" in world.sleep()[-1].failure and world.now == 1000 + BOOT


def test_a_worker_that_hangs_at_the_first_start_is_not_tried_again():
    world = booting(1)
    assert told(world.sleep()) == [("Kill", 1)]
    assert "--boot-timeout" in world.settle().history[-1].failure


# The restart rule


@pytest.mark.parametrize("status", [CRASH, KILLED])
def test_a_crash_is_replaced_at_once_in_the_same_slot(status):
    world = running()
    world.exit(1, status)
    assert told(world.step()) == [("Lost", 1), ("Spawn", 3)]
    assert world.processes[3].slot.index == 0


@pytest.mark.parametrize(("status", "restart"), [(CLEAN, True), (CRASH, False)])
def test_a_clean_exit_or_any_without_restart_is_not_replaced_and_the_last_ends_the_server(status, restart):
    world = running(restart=restart)
    world.exit(1, status)
    assert [each.delay for each in world.step()] == [None]
    world.exit(2, status)
    assert world.step()[-1] == r.Exit(None)


def test_a_worker_that_the_program_killed_is_replaced_although_it_exits_cleanly():
    world = running(1)
    world.processes[1].killed = True
    world.exit(1, CLEAN)
    assert told(world.step()) == [("Lost", 1), ("Spawn", 2)]


def test_it_can_be_held_up_with_no_worker():
    world = running(1)
    world.policy.keep_up(True)
    world.exit(1, CLEAN)
    assert not world.settle().policy.done
    world.policy.keep_up(False)
    assert world.step()[-1] == r.Exit(None)


def delays(world, count, ready=True, lives=0, blameless=False):
    for _ in range(count):
        [worker_id] = world.processes
        if ready:
            world.ready(worker_id)
        world.now += lives
        world.exit(worker_id, blameless=blameless)
        world.step()
        if not world.processes:
            world.sleep()
    return [each.delay for each in world.actions(r.Lost)[-count:]]


def test_failures_to_start_are_retried_with_growing_delays_until_one_works():
    world = running(1)
    world.exit(1)
    world.step()
    assert delays(world, 7, ready=False) == [0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]
    assert delays(world, 1, lives=10) == [0]


def test_quick_crashes_are_delayed_from_the_fourth_on():
    assert delays(running(1), 9) == [0, 0, 0, 0.1, 0.2, 0.4, 0.8, 1, 1]


def test_crashes_that_are_the_fault_of_requests_are_never_delayed():
    assert delays(running(1), 9, blameless=True) == [0] * 9


def test_a_deadline_that_passes_just_after_a_step_is_not_missed():
    world = running(1)
    delays(world, 3)
    world.exit(4)
    world.step()
    assert world.policy.next_deadline(world.now + 5) == world.now + 5


def test_without_restart_a_worker_that_hangs_while_starting_is_not_replaced():
    world = running(1, restart=False)
    world.policy.add_slot("http")
    world.step()
    world.sleep()
    assert world.settle().ids(Phase.READY) == [1]


def test_a_dead_template_is_started_again_only_when_it_is_needed():
    world = running(1)
    world.lose_template(world.policy.current)
    assert world.step() == []
    world.exit(1)
    assert world.step()[-1] == r.StartTemplate(world.policy.current)


# Reloading and recycling


def test_a_reload_goes_one_at_a_time_new_before_old_and_waits_for_no_drain():
    world = reloading()
    assert world.ids(Phase.STARTING) == [3] and not world.drained
    world.ready(3)
    assert told(world.step()) == [("Drain", 1), ("Spawn", 4)]
    world.ready(4)
    assert world.step() == [r.Drain(world.processes[2]), r.Reloaded(world.releases[1], None)]
    assert list(world.settle().templates) == [world.releases[1]]


def test_a_release_that_fails_half_way_is_undone_before_that_is_reported():
    world = reloading()
    world.ready(3)
    world.step()
    world.exit(4)
    assert told(world.step()) == [("Spawn", 5)] and not world.actions(r.Reloaded)
    world.ready(5)
    assert world.step()[-1] == r.Reloaded(world.releases[1], "Worker 4 exited with code 1 while starting.")
    assert world.settle().ids(Phase.READY) == [2, 5] and list(world.templates) == [world.releases[0]]


def test_a_new_worker_that_crashes_after_it_was_ready_fails_the_reload():
    world = reloading()
    world.ready(3)
    world.step()
    world.exit(3, KILLED)
    assert "SIGKILL" in world.settle().actions(r.Reloaded)[0].failure


def test_a_new_worker_that_hangs_fails_the_reload_with_no_second_try():
    world = reloading()
    assert told(world.sleep()) == [("Kill", 3)]
    assert "--boot-timeout" in world.settle().actions(r.Reloaded)[0].failure
    assert world.ids(Phase.READY) == [1, 2]


def test_if_the_old_release_cannot_start_either_the_new_workers_stay():
    world = reloading()
    world.ready(3)
    world.step()
    world.exit(4)
    world.step()
    world.exit(5)
    world.step()
    assert "cannot start either" in world.actions(r.Reloaded)[0].failure and world.ids(Phase.READY) == [2, 3]


def test_a_reload_does_not_wait_for_the_backoff_that_it_may_cure():
    world = running(1)
    world.exit(1)
    world.step()
    world.exit(2)
    release = world.reload()
    world.step()
    world.load(release)
    assert world.step()[-1].worker.release is release


def test_an_old_worker_that_gets_ready_late_does_not_oust_its_replacement():
    world = running(1)
    world.exit(1)
    release = world.reload()
    world.step()
    world.load(release)
    world.step()
    world.ready(2)
    assert world.step() == [] and world.ids(Phase.STARTING) == [3]


def test_a_reload_keeps_a_size_set_by_hand_unless_the_setting_has_changed():
    world = running(2)
    world.policy.scale("http", 3)
    world.reload()
    assert len(world.settle().processes) == 3
    world.reload(pool(1))
    assert len(world.settle().processes) == 1


def test_worn_workers_are_recycled_in_turn_and_work_until_then():
    world = running()
    for worker in world.processes.values():
        world.policy.recycle(worker, "age")
    assert told(world.step()) == [("Spawn", 3)]
    world.ready(3)
    assert told(world.step()) == [("Drain", 1), ("Spawn", 4)]


def test_an_evicted_worker_does_not_wait_for_its_replacement():
    world = running()
    world.policy.evict(world.processes[2], world.now, "timeout", kill=True)
    assert told(world.step()) == [("Kill", 2), ("Spawn", 3)]


# Scaling and stopping


def test_scaling_down_takes_the_highest_slots_and_scaling_up_fills_the_gaps():
    world = running(3)
    world.policy.scale("http", 2)
    assert told(world.step()) == [("Drain", 3)]
    world.policy.disconnect(world.processes[1], world.now)
    world.policy.scale("http", 2)
    assert {each.id: each.slot.index for each in world.settle().processes.values()} == {2: 1, 4: 0}


def test_a_stop_drains_and_kills_at_the_deadline():
    world = running()
    world.policy.stop(world.now)
    assert told(world.step()) == [("Drain", 1), ("Drain", 2)]
    world.exit(1)
    assert told(world.sleep()) == [("Kill", 2)] and world.now == 1000 + GRACE
    assert world.settle().history[-1] == r.Exit(None)


def test_a_stop_answers_the_reload_that_it_cuts_short():
    world = reloading()
    world.policy.stop(world.now)
    assert world.step()[0] == r.Reloaded(world.releases[1], "The server is stopping.")


def test_a_patient_worker_has_a_deadline_only_once_the_server_stops():
    world = running(patient=True)
    world.policy.scale("http", 1)
    world.step()
    assert world.deadline == math.inf
    world.policy.stop(world.now)
    assert world.processes[2].deadline == world.now + GRACE


def test_an_auxiliary_worker_stops_last_and_keeps_nothing_alive():
    world = running(1, pool(1, "keeper", auxiliary=True))
    world.policy.disconnect(world.processes[1], world.now)
    assert told(world.step()) == [("Drain", 1)]
    world.exit(1, CLEAN)
    assert told(world.step()) == [("Drain", 2)]


def test_time_in_suspension_counts_against_nobody():
    world = booting(1)
    world.now += 2 * BOOT
    world.policy.postpone(2 * BOOT)
    assert world.step() == [] and world.deadline == world.now + BOOT
