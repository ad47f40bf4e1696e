"""The worker that is a front. It outlasts releases, so the master tells it the settings of each, in "terms"."""

import os
import sys
from dataclasses import replace
from time import monotonic

from prefork.config import Settings
from prefork.errors import PreforkError
from prefork.front.forwarding import Forwarder
from prefork.front.lane import FrontLane, FrontMeter
from prefork.front.redirect import redirecting
from prefork.log import logger
from prefork.net import keyring
from prefork.net.credentials import Credentials, Part
from prefork.net.peer import TrustedProxies
from prefork.process.channel import Message
from prefork.process.reactor import Reactor
from prefork.server.access import AccessLog
from prefork.server.request import App
from prefork.worker import serving
from prefork.worker.runtime import Runtime

_SWEEP = 0.25
_RECHECK = 0.02  # at a stop, whether another request may come
_MOST_PAIRS = 16  # in one message


def prepare(settings: Settings) -> None:
    if settings.certfile:
        keyring.shared_entrance()
    if settings.compress:  # Later, --user may be unable to read it.
        from prefork.adapters import compress  # noqa: F401


def _unless_bad_name(report: "sys.UnraisableHookArgs") -> None:
    """`ssl` refuses a server name that is not ASCII, and would print a traceback for each client that sent one."""
    if report.exc_type is not UnicodeDecodeError:
        sys.__unraisablehook__(report)


def run(runtime: Runtime) -> None:
    sys.unraisablehook = _unless_bad_name
    front = _Front(runtime, reactor := Reactor())
    serving.start(runtime, reactor, [front.lane], serving.raise_error)
    runtime.on("drain", lambda _message: reactor.call_soon(front.report_when_quiet))
    reactor.run()


class _Front:
    def __init__(self, runtime: Runtime, reactor: Reactor) -> None:
        self._runtime = runtime
        self._reactor = reactor
        self._pairs: list[tuple[int, int]] = []  # slots and descriptors, to be sent to the master
        settings, secure = runtime.settings, runtime.order["secure"]
        self._forwarder = Forwarder(reactor, runtime.order["sticky"], self._lend)
        site = serving.make_site(runtime, replace(settings, timeout=0))
        self.lane = FrontLane(site, reactor, secure)
        app: App = self._forwarder.serve
        if runtime.order["compress"]:
            from prefork.adapters.compress import compressing

            app = compressing(app)
        self.lane.app = redirecting(app, site.addresses[:secure]) if settings.http_bind else app
        self._obey(runtime.order["terms"], runtime.fds.get("credentials"))
        if self.lane.keyring and runtime.order["unproven"] and not runtime.slot:
            for name in self.lane.keyring.out_of_date:
                logger.warning("The certificate in %s has expired, or is not valid yet.", name)
        runtime.on("terms", self._on_terms)
        self._sweep()

    def _on_terms(self, message: Message) -> None:
        try:
            self._obey(message, *message.get("fds", ()))
        except (
            OSError,
            PreforkError,
        ) as error:  # The files have been tried, so descriptors must have run out.
            logger.error("This front keeps its old certificates: %s", error)

    def _obey(self, terms: Message, credentials: int | None = None) -> None:
        """Connections that are open keep their certificate, and their limit on a body."""
        runtime, lane = self._runtime, self.lane
        settings = replace(Settings.from_message(terms["settings"]), timeout=0, reload_check=None)
        lane.settings = lane.site.settings = settings
        lane.proxies = TrustedProxies(settings.trusted_proxy)
        log = AccessLog(runtime.log, runtime.id, settings.access_log_field) if settings.access_log else None
        lane.meter = FrontMeter(lane.page, log, self._forwarder.passed_on)
        self._forwarder.set_slots(terms["slots"])
        if credentials is not None:
            files = Credentials(credentials, [Part(*each) for each in terms["parts"]])
            try:
                lane.keyring = keyring.Keyring(files, settings.client_cert, lane.keyring)
            finally:
                os.close(credentials)

    def _lend(self, slot: int, fd: int) -> None:
        """Pairs go to the master together, by which time each has its request in it."""
        if len(self._pairs) == _MOST_PAIRS:
            self._send_pairs()
        if not self._pairs:
            self._reactor.call_soon(self._send_pairs)
        self._pairs.append((slot, fd))

    def _send_pairs(self) -> None:
        if pairs := self._pairs:
            self._pairs = []
            slots, fds = zip(*pairs, strict=True)
            self._runtime.send({"op": "front-pairs", "slots": slots}, fds)

    def _sweep(self) -> None:
        self._forwarder.sweep(monotonic())
        self._reactor.call_later(_SWEEP, self._sweep)

    def report_when_quiet(self) -> None:
        """At a stop, the workers wait until they have been given every request that will ever come."""
        if not self.lane.draining.final or self._forwarder.closed:
            return
        if self.lane.expecting:
            self._reactor.call_later(_RECHECK, self.report_when_quiet)
        else:
            self._send_pairs()
            self._forwarder.close()
            self._runtime.send({"op": "front-quiet"})
