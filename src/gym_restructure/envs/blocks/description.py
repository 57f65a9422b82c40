"""The blocks world as facts (Matsui et al., Fig. 5 and the appendix)."""

from functools import partial
from typing import Any

import numpy as np

from gym_restructure.descriptions import Description, Fact
from gym_restructure.envs.blocks.dynamics import block_names

# The appendix's modes, with the recalls that it gives for four blocks written for any number.
_MODES = """\
:- modeh(1, fail(+state)).
:- modeb({n}, ontable(-block, +state)).
:- modeb({stacked}, on(-block, +block, +state)).
:- modeb({n}, clear(+block, +state)).
:- modeb(1, stack(+block, +block, +state)).
:- modeb(1, putdown(+block, +state)).
:- modeb(1, (+block) = (#block)).
"""


def blocks_description(n_blocks: int = 4) -> Description:
    """Describe `n_blocks`: states by `ontable`, `on` and `clear`, actions by `stack` and `putdown`."""
    names = block_names(n_blocks)
    return Description(
        state=partial(_state_facts, names),
        action=partial(_action_fact, names),
        modes=_MODES.format(n=len(names), stacked=len(names) - 1),
        recipe=("blocks", {"n_blocks": len(names)}),
    )


def _state_facts(names: str, observation: Any) -> list[Fact]:
    below = np.asarray(observation).tolist()
    if len(below) != len(names):
        raise ValueError(f"The observation {below} has {len(below)} blocks: expected {len(names)}.")
    places: list[Fact] = [
        ("ontable", name) if under == len(names) else ("on", name, names[under])
        for name, under in zip(names, below, strict=True)
    ]
    return places + [("clear", name) for block, name in enumerate(names) if block not in below]


def _action_fact(names: str, action: Any) -> Fact:
    block, target = divmod(int(action), len(names))
    return ("putdown", names[block]) if block == target else ("stack", names[block], names[target])
