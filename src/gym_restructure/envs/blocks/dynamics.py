"""The rules of the blocks world, in plain Python that the compiled loop can also take over."""

from array import array
from collections.abc import Iterator, MutableSequence, Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.core.spaces import check_count

STEP_REWARD = -1.0
GOAL_REWARD = 10.0


def block_names(n_blocks: Any) -> str:
    """Return the letters of that many blocks."""
    if check_count("n_blocks", n_blocks, least=2) > len(ascii_lowercase):
        raise ValueError(f"n_blocks={n_blocks!r} is not allowed: expected an integer from 2 to 26.")
    return ascii_lowercase[:n_blocks]


class Blocks(NamedTuple):
    """A world and its state, which the methods change in place. `n` stands for the table, or nothing."""

    n: int
    no_on_to_on: bool
    max_steps: int
    observation: MutableSequence[int]
    """What is under each block."""
    above: MutableSequence[int]
    """What is on each block. The last entry takes the writes that concern the table, and is never read."""
    steps: MutableSequence[int]
    completions: Sequence[float]

    def reset(self, rng: np.random.Generator) -> None:
        self.steps[0] = 0
        self.shuffle(rng)
        while self.is_success():
            self.shuffle(rng)

    def shuffle(self, rng: np.random.Generator) -> None:
        """Draw a state uniformly: add block after block, weighing each place by the states it leads to."""
        n, below, above = self.n, self.observation, self.above
        n_towers = 0
        for block in range(n):
            here = block * (n + 1) + n_towers
            # There is a place directly on each earlier block and one under each tower, and then a new tower.
            place = int(rng.random() * self.completions[here] / self.completions[here + n + 1])
            under, over = n, n
            if place < block:
                under, over = place, above[place]
            elif place < block + n_towers:
                for other in range(block):
                    if below[other] == n:
                        if place == block:
                            over = other
                        place -= 1
            else:
                n_towers += 1
            below[block], above[block], above[under] = under, over, block
            if over != n:
                below[over] = block

    def is_possible(self, block: int, target: int) -> bool:
        """Whether the move is open under the original rules. Like the mask, this ignores `no_on_to_on`."""
        both_clear = self.above[block] == self.n == self.above[target]
        return both_clear and (block != target or self.observation[block] != self.n)

    def legal_actions(self, out: MutableSequence[int]) -> int:
        n, above, count = self.n, self.above, 0
        for block in range(n):
            if above[block] == n:
                for target in range(n):
                    if above[target] == n and self.is_possible(block, target):
                        out[count] = block * n + target
                        count += 1
        return count

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool, bool]:
        n, below = self.n, self.observation
        block, target = action // n, action % n
        forbidden = self.no_on_to_on and below[block] != n and target != block
        if self.is_possible(block, target) and not forbidden:
            target = n if target == block else target
            self.above[below[block]] = n
            self.above[target] = block
            below[block] = target
        self.steps[0] += 1
        if self.is_success():
            return GOAL_REWARD, True, False
        return STEP_REWARD, False, self.steps[0] >= self.max_steps

    def is_success(self) -> bool:
        misplaced = 0
        for block in range(self.n):
            misplaced += self.observation[block] != block + 1
        return misplaced == 0


def new_world(n: int, no_on_to_on: bool, max_steps: int) -> Blocks:
    """Return a world with every block on the table."""
    # completions[i, k] counts the ways to add the other blocks to i blocks in k towers (Lah's recurrence).
    completions = np.ones((n + 1, n + 1))
    for placed in reversed(range(n)):
        for k in range(placed + 1):
            completions[placed, k] = (placed + k) * completions[placed + 1, k] + completions[
                placed + 1, k + 1
            ]
    below, above = array("q", [n] * n), array("q", [n] * (n + 1))
    return Blocks(n, no_on_to_on, max_steps, below, above, array("q", [0]), array("d", completions.flat))


def towers(below: Sequence[int]) -> list[list[int]]:
    """List the towers of a state, each from the bottom up. Blocks that are in no tower are left out."""
    above = {under: block for block, under in enumerate(below)}
    found = [[block] for block, under in enumerate(below) if under == len(below)]
    for tower in found:
        while tower[-1] in above:
            tower.append(above[tower[-1]])
    return found


def all_states(n_blocks: int) -> Iterator[tuple[int, ...]]:
    """Yield every state of `n_blocks` as an observation, the goal included: 73 for 4 and 4,051 for 6."""
    table = len(block_names(n_blocks))

    def extend(below: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        new = len(below)
        if new == table:
            yield below
            return
        for under in (*range(new), table):
            if under == table or under not in below:
                yield from extend((*below, under))
        for over, under in enumerate(below):
            yield from extend((*below[:over], new, *below[over + 1 :], under))

    return extend(())
