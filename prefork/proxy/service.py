"""The backends of one target, as one worker knows them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from time import monotonic
from typing import TYPE_CHECKING

from prefork.config import Settings
from prefork.config.routes import Target, is_service_name
from prefork.process.backend_board import BackendBoard
from prefork.process.reactor import Reactor
from prefork.proxy.backend import Ailment, Backend
from prefork.proxy.balance import Balancer
from prefork.proxy.sticky import Sticky, label_of

if TYPE_CHECKING:
    from prefork.proxy.secure import Verifier


class Service(Balancer[Backend]):
    def __init__(self, reactor: Reactor, target: Target, settings: Settings, board: BackendBoard) -> None:
        super().__init__(settings.balance == "round-robin")
        self.reactor = reactor
        self.title = f" of {target.name}" if is_service_name(target.name) else ""
        self.target = target
        self.timeout = settings.backend_timeout
        self.verifier: Verifier | None = None
        if target.tls:
            from prefork.proxy.secure import verifier_for

            self.verifier = verifier_for(target)
        self.sticky: Sticky | None = None
        self.places: dict[bytes, Backend] = {}  # those that a visitor may stick to, by label
        self._weights = dict(zip(target.name.split(","), target.weights, strict=False))
        self._board = board

    def stick(self, mode: str, where: str) -> None:
        """The cookie is named for `where`, a route that leads here, since its backends may change at a reload."""
        self.sticky = self.sticky or Sticky(mode, b"prefork-" + label_of(where)[:6])

    def update(self, found: Mapping[str, Sequence[str]]) -> None:
        """`found` has the numeric addresses behind each listed one. Requests in flight run to their end."""
        known = {each.address: each for each in self.members}
        members: dict[str, Backend] = {}
        weights: Counter[str] = Counter()
        for listed, numeric in found.items():
            for address in numeric:
                weights[address] += self._weights.get(listed, 0)
                if address not in members:
                    members[address] = (
                        known.pop(address) if address in known else self._enrol(address, listed)
                    )
        for backend in known.values():
            backend.retire()
            backend.counts = self._board.give_up_row(backend.address)
        for address, backend in members.items():
            backend.weight = weights[address] or 1
        self.members = [*members.values()]
        self.rearrange()
        self.sweep(monotonic())

    def _enrol(self, address: str, listed: str) -> Backend:
        return Backend(self, address, listed, self._board.take_row(address))

    def rearrange(self) -> None:
        self.arrange(self.members)
        self._list_places()

    def offer_trial(self, member: Backend) -> None:
        super().offer_trial(member)
        self._list_places()

    def _list_places(self) -> None:
        """One that is yet to be checked counts, or each reload would scatter its visitors."""
        usable = [each for each in self.members if each.ailment in (None, Ailment.UNCHECKED) or each.on_trial]
        self.places = {each.label: each for each in usable or self.members}

    def places_but(self, tried: Collection[Backend]) -> dict[bytes, Backend]:
        return {label: each for label, each in self.places.items() if each not in tried}

    def has_well_member(self) -> bool:
        return any(not (each.aside or each.refusals or each.failures) for each in self.members)

    def sweep(self, now: float) -> None:
        self.review(now)
        for backend in self.members:
            backend.sweep(now)
