"""One address of a service, as one worker knows it, and whether it is well.

    Ailment         It begins when                                      It ends when
    UNREACHABLE     a connection is refused, or not made in time        a probe connects
    BROKEN          three requests in a row get no valid answer         a probe is answered, with any status
    REFUSING        five answers in a row are 502, 503 or 504,          a trial request gets another status
                    while another backend is well
    UNCHECKED       it joins a route that has a health check            a check passes
    UNHEALTHY       its first check fails, or later two in a row        a check passes

A backend with an ailment is set aside. Where a route has a health check, that is the probe.
"""

import socket
from enum import Enum, auto
from time import monotonic
from typing import TYPE_CHECKING, Protocol

from prefork.config.routes import Target
from prefork.log import logger
from prefork.process.backend_board import ASIDE, FAILURES, Row
from prefork.process.reactor import Reactor
from prefork.proxy import addresses
from prefork.proxy.balance import Candidate
from prefork.proxy.pool import Pool
from prefork.proxy.probe import Probe
from prefork.proxy.sticky import label_of
from prefork.proxy.upstream import Upstream, User

if TYPE_CHECKING:
    from prefork.proxy.secure import Verifier

REFUSALS = frozenset({502, 503, 504})

_MOST_FAILURES, _MOST_REFUSALS, _MOST_FAILED_CHECKS = 3, 5, 2
_PROBE_EVERY = 0.5
_FIRST_TRIAL, _LONGEST_TO_TRIAL = 1.0, 4.0


class Ailment(Enum):
    UNREACHABLE = auto()
    BROKEN = auto()
    REFUSING = auto()
    UNCHECKED = auto()
    UNHEALTHY = auto()


class Team(Protocol):
    """The service, as its backends see it."""

    reactor: Reactor
    title: str  # " of NAME", or nothing
    target: Target
    verifier: "Verifier | None"
    timeout: float
    slow: float

    def judge(self, member: "Backend", took: float, now: float) -> None: ...
    def rearrange(self) -> None: ...
    def offer_trial(self, member: "Backend") -> None: ...
    def has_well_member(self) -> bool: ...
    def choose_another(self, tried: tuple["Backend", ...]) -> "Backend | None": ...


class Backend(Pool, Candidate):
    """`address` is numeric, and `listed` is the one that was resolved to it."""

    def __init__(self, service: Team, address: str, listed: str, counts: Row) -> None:
        Pool.__init__(self, service.reactor)
        Candidate.__init__(self)
        self.service = service
        self.address = address
        self.listed = listed
        self.label = label_of(address)
        self.counts = counts
        self.ailment = Ailment.UNCHECKED if service.target.health else None
        self.aside = self.ailment is not None
        self.failures = self.refusals = 0  # in a row
        self.on_trial = False
        self._failed_checks = 0
        self._probe: Probe | None = None
        self._probed = 0.0
        self._next_trial = self._trial_gap = 0.0

    def connect(self, user: User) -> Upstream:
        family, where = addresses.endpoint(self.address)
        sock = socket.SocketType(family, socket.SOCK_STREAM)
        if verifier := self.service.verifier:
            upstream = verifier.wrap(self.reactor, sock, user, addresses.split(self.listed)[0])
        else:
            upstream = Upstream(self.reactor, sock, user)
        upstream.dial(where)
        return upstream

    def retire(self) -> None:
        super().retire()
        self._end_probe()

    def sweep(self, now: float) -> None:
        super().sweep(now)
        self.counts[ASIDE] = self.aside
        if self.ailment is Ailment.REFUSING and now >= self._next_trial:
            self._trial_gap = min(2 * self._trial_gap, _LONGEST_TO_TRIAL)
            self._next_trial, self.on_trial = now + self._trial_gap, True
            self.service.offer_trial(self)
        target = self.service.target
        if self._probe:
            if now - self._probed >= target.health_timeout:
                self._on_probed(f"It did not answer within {target.health_timeout:g}s.")
        elif self.ailment in (Ailment.UNREACHABLE, Ailment.BROKEN, Ailment.UNCHECKED):
            self._probe_every(_PROBE_EVERY, now)
        elif target.health:
            self._probe_every(target.health_interval, now)

    # What requests find

    def note_failure(self, why: str, reachable: bool) -> None:
        """One that cannot be reached is set aside at once. Any other may only have met a bad request."""
        self.counts[FAILURES] += 1
        self.failures = self.failures + 1 if reachable else 0
        self.on_trial = False
        if self.aside or self.retired:
            pass
        elif reachable and self.failures < _MOST_FAILURES:
            logger.warning("Backend %s%s failed a request: %s", self.address, self.service.title, why)
        else:
            self._set_aside(Ailment.BROKEN if reachable else Ailment.UNREACHABLE, why)

    def note_answer(self, status: int) -> None:
        """Call this for a refusal, and for any answer while it is aside or has failures or refusals."""
        self.failures = 0
        self.refusals = self.refusals + 1 if status in REFUSALS else 0
        if not self.refusals:
            if self.ailment not in (None, Ailment.UNCHECKED, Ailment.UNHEALTHY):
                self._bring_back()
        elif self.on_trial:
            self.on_trial = False
            self.service.rearrange()
        elif self.refusals >= _MOST_REFUSALS and not self.aside and self.service.has_well_member():
            self._trial_gap, self._next_trial = _FIRST_TRIAL, monotonic() + _FIRST_TRIAL
            self._set_aside(Ailment.REFUSING, f"It keeps answering {status}.")

    def _set_aside(self, ailment: Ailment, why: str) -> None:
        logger.warning("Backend %s%s is set aside: %s", self.address, self.service.title, why)
        self._probed = monotonic()
        self.close_idle(len(self.idle))
        self._become(ailment)

    def _bring_back(self) -> None:
        if self.ailment is not Ailment.UNCHECKED:
            logger.info("Backend %s%s is back.", self.address, self.service.title)
        self.failures = 0
        self._end_probe()
        self._become(None)

    def _become(self, ailment: Ailment | None) -> None:
        self.ailment, self.aside, self.on_trial = ailment, ailment is not None, False
        self.counts[ASIDE] = self.aside
        self.service.rearrange()

    # What probes find

    def _probe_every(self, interval: float, now: float) -> None:
        if now - self._probed < interval:
            return
        self._probed = now
        host = "localhost" if self.listed.startswith("unix:") else self.listed
        try:
            self._probe = Probe(self, self.service.target.health, host, self.failures > 0, self._on_probed)
        except OSError:
            pass  # There is no descriptor to spare; a later sweep tries again.

    def _on_probed(self, problem: str | None) -> None:
        self._end_probe()
        self._failed_checks = self._failed_checks + 1 if problem else 0
        if not problem:
            if self.ailment not in (None, Ailment.REFUSING):
                self._bring_back()
        elif not self.service.target.health or self.ailment is Ailment.UNHEALTHY:
            pass
        elif self.ailment is Ailment.UNCHECKED or self._failed_checks >= _MOST_FAILED_CHECKS:
            self._set_aside(Ailment.UNHEALTHY, f"Its health check failed. {problem}")

    def _end_probe(self) -> None:
        if self._probe:
            self._probe.upstream.discard()
            self._probe = None
