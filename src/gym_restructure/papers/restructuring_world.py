"""The changed four-block world as a table of moves, against which policies and predicates are judged."""

from typing import Any

import numpy as np

from gym_restructure.envs.blocks import BlocksWorldEnv, all_states

State = tuple[int, ...]

GOAL: State = (1, 2, 3, 4)


def changed_env() -> BlocksWorldEnv:
    return BlocksWorldEnv(no_on_to_on=True)


class ChangedWorld:
    """Every move of the changed world, so that a policy's score is exact. The paper samples 1,000 starts."""

    def __init__(self) -> None:
        env = changed_env()
        self.max_steps = env.max_steps
        self.starts: list[State] = [state for state in all_states(env.n_blocks) if state != GOAL]
        self.moves: dict[State, dict[int, tuple[State, float]]] = {state: {} for state in self.starts}
        masks = []
        for state in self.starts:
            env.reset(options={"state": state})
            masks.append(env.action_masks())
            for action in np.flatnonzero(masks[-1]).tolist():
                env.reset(options={"state": state})
                observation, reward, *_ = env.step(action)
                self.moves[state][action] = tuple(observation.tolist()), reward
        self.masks = np.array(masks)

    def actions(self, policy: Any) -> dict[State, int]:
        chosen, _ = policy.predict(np.array(self.starts), deterministic=True, action_masks=self.masks)
        return dict(zip(self.starts, chosen.tolist(), strict=True))

    def outcomes(self, policy: Any) -> list[tuple[bool, float]]:
        """Whether the greedy policy reaches the goal from each start, and its total reward."""
        actions, outcomes = self.actions(policy), []
        for state in self.starts:
            total = 0.0
            for _ in range(self.max_steps):
                state, reward = self.moves[state][actions[state]]
                total += reward
                if state == GOAL:
                    break
            outcomes.append((state == GOAL, total))
        return outcomes

    def score(self, policy: Any) -> list[float]:
        """The goal rate and the mean reward."""
        return list(np.mean(self.outcomes(policy), axis=0))

    def failing_states(self, policy: Any) -> set[State]:
        return {state for state, (won, _) in zip(self.starts, self.outcomes(policy), strict=True) if not won}

    def dead_ends(self, policy: Any) -> set[State]:
        """The states in which the policy tries a forbidden move, and so stays for ever."""
        return {
            state for state, action in self.actions(policy).items() if self.moves[state][action][0] == state
        }

    def ceiling(self, old_policy: Any, gated: set[State]) -> float:
        """The goal rate of the best learner that there could be, if it acts only in the `gated` states."""
        old, solved = self.actions(old_policy), {GOAL}
        for _ in range(self.max_steps):
            solved |= {
                state
                for state, moves in self.moves.items()
                if any(moves[action][0] in solved for action in (moves if state in gated else [old[state]]))
            }
        return (len(solved) - 1) / len(self.starts)
