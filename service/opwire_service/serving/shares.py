"""Who goes first, and who gives way, when parties want more than there is."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Protocol, TypeVar

from opwire_service.serving.callers import Party, circles, rivals

GRACE = 0.5
"""Seconds by which a transfer may fall behind the pace that its deadline needs, if others wait."""
OWN_GRACE = 2.0
"""The same, if it is its own client that waits for its memory, as that may be no quicker."""


class Claim(Protocol):
    party: Party
    due: float
    """When its caller should have sent or read more. Infinite unless it waits for its caller."""


C = TypeVar("C", bound=Claim)


def use_of(claims: Collection[C], amount: Callable[[C], int]) -> Counter[Party]:
    use: Counter[Party] = Counter()
    for claim in claims:
        if size := amount(claim):
            for circle in circles(claim.party):
                use[circle] += size
    return use


def in_fair_order(asked: Mapping[C, int], held: Counter[Party]) -> list[C]:
    """Each goes by what its party holds and has asked for before it. Equals keep their order."""
    order = list(asked)
    for width in 2, 1:
        before, rank = held.copy(), {}
        for claim in order:
            rank[claim] = before[claim.party[:width]]
            before[claim.party[:width]] += asked[claim]
        order.sort(key=rank.__getitem__)
    return order


def too_slow(claims: Collection[C], party: Party, own_grace: float = GRACE) -> list[C]:
    """Those whose callers are too slow to keep `party` waiting, the slowest first."""
    now = time.monotonic()
    late = [c for c in claims if now - c.due > (own_grace if c.party == party else GRACE)]
    return sorted(late, key=lambda claim: claim.due)


def past_their_share(
    claims: Collection[C], amount: Callable[[C], int], party: Party, wanted: int
) -> Iterator[C]:
    """Those whose parties have more than `party` would with what it wants, in the order to go.

    `claims` come oldest first. A party's oldest is spared, so any request gets through in the end.
    """
    use = use_of(claims, amount)
    oldest = {circle: claim for claim in reversed([*claims]) for circle in circles(claim.party)}

    def excess(claim: C) -> float:
        theirs, ours = rivals(claim.party, party)
        return -math.inf if oldest[theirs] is claim else use[theirs] - use[ours] - wanted

    left = [claim for claim in reversed([*claims]) if excess(claim) > 0]
    while left and excess(going := max(left, key=excess)) > 0:
        yield going
        left.remove(going)
        use.subtract(dict.fromkeys(circles(going.party), amount(going)))
