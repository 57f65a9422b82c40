"""The ways in which controls get miswired, simplest first."""

import itertools

from gym_restructure.fixes import Adjustment
from gym_restructure.repairing import constants

Wiring = tuple[Adjustment, ...]


def orders(count: int) -> list[tuple[int, ...]]:
    """Every other order of up to 5 actions. Of a few more: the swaps, the rotations and the reverse."""
    same = tuple(range(count))
    if count <= 5:
        found = list(itertools.permutations(same))[1:]
    elif count <= constants.MAX_REWIRED:
        swaps = [{a: b, b: a} for a, b in itertools.combinations(same, 2)]
        found = [tuple(swap.get(action, action) for action in same) for swap in swaps]
        found += [same[shift:] + same[:shift] for shift in same[1:]] + [same[::-1]]
    else:
        found = []
    return sorted(found, key=lambda order: sum(a != b for a, b in enumerate(order)))


def replacements(count: int) -> list[tuple[int, ...]]:
    """Each way of taking one action in place of another, as `orders` gives them."""
    pairs = itertools.permutations(range(count), 2) if count <= constants.MAX_REWIRED else ()
    return [tuple(new if action == old else action for action in range(count)) for old, new in pairs]


def wirings(width: int) -> tuple[list[Wiring], list[Wiring], list[Wiring]]:
    """For continuous actions: the reversals, the changes of all gains, and the swaps and quarter turns."""
    places = range(width)
    groups = dict.fromkeys([*((place,) for place in places), tuple(places)])
    reversals = [tuple(Adjustment("gain", place, -1.0) for place in group) for group in groups]
    gains = [tuple(Adjustment("gain", place, gain) for place in places) for gain in (2.0, 0.5)]
    swaps = [
        (
            Adjustment("source", a, float(b)),
            Adjustment("source", b, float(a)),
            *(Adjustment("gain", place, -1.0) for place, sign in zip((a, b), signs, strict=True) if sign < 0),
        )
        for signs in (itertools.product((1, -1), repeat=2) if width <= 3 else [(1, 1)])
        for a, b in itertools.combinations(places if width <= constants.MAX_REWIRED else (), 2)
    ]
    return reversals, gains, swaps
