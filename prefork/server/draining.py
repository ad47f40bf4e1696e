"""The stages of a lane's life, and above all of its leaving. There is no I/O here, and no clock.

A lane that is told to *leave* gives its connections back, for other workers to serve. When the whole server
*stops* there are no others, so it answers what has come, what is in the ready queue included, and closes.
"""

import math
from enum import Enum, auto

from prefork.lending.table import LAST_CALL

_PINNED_GRACE = 5.0  # how long a leaving lane lets an idle connection that cannot move send one last request


class Stage(Enum):
    STARTING = auto()
    OPEN = auto()
    UNFED = auto()  # the ready queue has ended, and the order that follows has yet to come
    LEAVING = auto()
    EMPTYING = auto()  # stopping, and still taking from the ready queue
    STOPPING = auto()
    FINISHED = auto()


class Event(Enum):
    GO = auto()
    LEAVE = auto()
    STOP = auto()
    QUEUE_ENDED = auto()
    EMPTY = auto()  # it holds no connection, and has nothing more to tell the master


# An event that is not listed for a stage changes nothing.
_TRANSITIONS = {
    Stage.STARTING: {Event.GO: Stage.OPEN, Event.LEAVE: Stage.LEAVING, Event.STOP: Stage.STOPPING},
    Stage.OPEN: {Event.LEAVE: Stage.LEAVING, Event.STOP: Stage.EMPTYING, Event.QUEUE_ENDED: Stage.UNFED},
    Stage.UNFED: {Event.LEAVE: Stage.LEAVING, Event.STOP: Stage.STOPPING},
    Stage.LEAVING: {Event.STOP: Stage.STOPPING, Event.EMPTY: Stage.FINISHED},
    Stage.EMPTYING: {Event.QUEUE_ENDED: Stage.STOPPING},
    Stage.STOPPING: {Event.EMPTY: Stage.FINISHED},
    Stage.FINISHED: {},
}


class Draining:
    def __init__(self) -> None:
        self.stage = Stage.STARTING
        self.begun = False  # it has been told to leave or to stop
        self.final = False  # to stop, so there is nobody to give connections to
        self.cutoff = math.inf  # when whatever is left must be cut

    def advance(self, event: Event) -> bool:
        """True if that has changed the stage."""
        before, self.stage = self.stage, _TRANSITIONS[self.stage].get(event, self.stage)
        self.final |= self.stage in (Stage.EMPTYING, Stage.STOPPING)
        self.begun |= self.final or self.stage is Stage.LEAVING
        return self.stage is not before

    def idle_limit(self, usual: float, now: float) -> float:
        """How long a connection that the lane cannot give back may stay idle."""
        if not self.begun:
            return usual
        return 0.0 if now >= self.cutoff else min(usual, LAST_CALL if self.final else _PINNED_GRACE)
