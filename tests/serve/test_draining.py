"""The stages of a lane's leaving, on a fake clock."""

from hypothesis import given
from hypothesis import strategies as st

from prefork.lending.table import LAST_CALL
from prefork.server.draining import Draining, Event, Stage


def after(*events):
    draining = Draining()
    for event in events:
        draining.advance(event)
    return draining


def test_a_stopping_lane_finishes_only_once_the_queue_has_ended():
    assert after(Event.GO, Event.STOP, Event.EMPTY).stage is Stage.EMPTYING
    assert after(Event.GO, Event.STOP, Event.QUEUE_ENDED, Event.EMPTY).stage is Stage.FINISHED
    assert after(Event.GO, Event.QUEUE_ENDED, Event.STOP, Event.EMPTY).stage is Stage.FINISHED


def test_a_lane_that_takes_no_work_does_not_wait_for_the_queue():
    assert after(Event.STOP, Event.EMPTY).stage is Stage.FINISHED
    assert after(Event.GO, Event.LEAVE, Event.STOP, Event.EMPTY).stage is Stage.FINISHED


def test_a_late_go_does_not_open_a_lane_that_is_leaving():
    assert after(Event.LEAVE, Event.GO).stage is Stage.LEAVING


@given(st.lists(st.sampled_from(Event)))
def test_only_an_order_ends_a_lane_and_a_stop_always_can(events):
    draining = after(*events)
    assert draining.begun == (Event.LEAVE in events or Event.STOP in events)
    assert draining.begun or draining.stage is not Stage.FINISHED
    assert after(*events, Event.STOP, Event.QUEUE_ENDED, Event.EMPTY).stage is Stage.FINISHED


def test_an_idle_connection_gets_less_time_at_each_stage():
    stages = [after(Event.GO), after(Event.GO, Event.LEAVE), after(Event.GO, Event.STOP)]
    assert [each.idle_limit(75, now=0) for each in stages] == [75, 5, LAST_CALL]
    stages[1].cutoff = 10
    assert [stages[1].idle_limit(75, now) for now in (9, 10)] == [5, 0]
