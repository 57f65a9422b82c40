"""One trial of Matsui et al.'s experiment (section 4), and the variants that explain its outcome."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_restructure import ilp
from gym_restructure.core.episodes import Episode
from gym_restructure.envs.blocks import BlocksWorldEnv
from gym_restructure.envs.blocks.description import blocks_description
from gym_restructure.experiments.jobs import Result
from gym_restructure.failure import FailurePredicate, GatedPolicy, learn_failure
from gym_restructure.failure.evidence import FAIL
from gym_restructure.failure.predicate import HEAD_MODE
from gym_restructure.papers.restructuring_world import ChangedWorld, State, changed_env
from gym_restructure.tabular import PAPER_FORGETTING, PAPER_PROFIT_SHARING, TabularAgent
from gym_restructure.wrappers import PreconditionGateWrapper

EXAMPLES = (25, 50, 100)
MORE_EXAMPLES = 400
UNTIL_SETTLED = "until settled"


def variant(examples: int | None, *, is_cut: bool = False) -> str:
    return UNTIL_SETTLED if examples is None else f"{'exactly ' * is_cut}{examples} examples"


class _Learned(NamedTuple):
    failure: FailurePredicate
    collecting: int
    episodes: list[Episode]
    seen_to_fail: set[State]


def trial(seed: int, episodes_before: int, checkpoints: list[int]) -> Result:
    """Run every method. Each gets `curve[checkpoint, (goal rate, reward)]` under its name."""
    world = ChangedWorld()
    old = TabularAgent(PAPER_PROFIT_SHARING, BlocksWorldEnv(), seed=seed).learn(episodes=episodes_before)
    fails, dead_ends = world.failing_states(old), world.dead_ends(old)

    def curve(learner: TabularAgent, policy: Any, collecting: int = 0) -> NDArray[np.float64]:
        points, done = [], collecting
        for episodes in checkpoints:
            if episodes > done:
                learner.learn(episodes=episodes - done, resume=done > collecting)
                done = episodes
            # While examples are being collected, the old policy is all there is.
            points.append(world.score(old if episodes < collecting else policy))
        return np.array(points)

    def restructure(failure: FailurePredicate, collecting: int) -> NDArray[np.float64]:
        gate = PreconditionGateWrapper(changed_env(), old, failure)
        learner = TabularAgent(PAPER_PROFIT_SHARING, gate, seed=seed)
        return curve(learner, GatedPolicy(old, learner, failure, env=gate.env), collecting)

    afresh = TabularAgent(PAPER_PROFIT_SHARING, changed_env(), seed=seed)
    forgetful = TabularAgent(PAPER_FORGETTING, BlocksWorldEnv(), seed=seed).learn(episodes=episodes_before)
    ungeneralised = _learn(old, seed, examples=EXAMPLES[-1], generalise=False)
    result: Result = {
        "old_goal_rate": world.score(old)[0],
        "relearning": curve(afresh, afresh),
        "forgettable": curve(forgetful.set_env(changed_env()), forgetful),
        "no generalisation": restructure(ungeneralised.failure, ungeneralised.collecting),
        "perfect gate": restructure(_exactly(fails, old), 0),
        "predicates": {},
    }
    variants = {
        variant(count): _learn(old, seed, examples=count) for count in (*EXAMPLES, MORE_EXAMPLES, None)
    }
    variants |= {variant(count, is_cut=True): _cut(variants[variant(count)], count) for count in EXAMPLES}
    for name, (failure, collecting, _, seen) in variants.items():
        pairs = zip(world.starts, world.masks, strict=True)
        predicted = {state for state, mask in pairs if failure(np.array(state), mask)}
        result[name] = restructure(failure, collecting)
        result["predicates"][name] = {
            "episodes": collecting,
            "seen_to_fail": len(seen),
            "dead_ends_seen": len(seen & dead_ends),
            "dead_ends_missed": len(dead_ends - predicted),
            "predicted_to_fail": len(predicted),
            "accuracy": 1 - len(predicted ^ fails) / len(world.starts),
            "missed_failures": len(fails - predicted) / len(world.starts),
            "final_goal_rate": result[name][-1, 0],
            "ceiling": world.ceiling(old, predicted),
            "clauses": failure.clauses,
        }
    return result


def _exactly(states: set[State], old: TabularAgent) -> FailurePredicate:
    """A rule for each state. Unlike a function, rules can be tabulated for the compiled loop."""
    bodies = [
        ", ".join(f"{name}({','.join(blocks)},S)" for name, *blocks in blocks_description().state(state))
        for state in sorted(states)
    ]
    rules = "".join(f"fail(S) :- {body}.\n" for body in bodies or ["false"])
    return FailurePredicate.from_prolog(rules, old, changed_env())


def _learn(old: TabularAgent, seed: int, **options: Any) -> _Learned:
    episodes: list[Episode] = []

    def reaches_the_goal(episode: Episode) -> bool:
        episodes.append(episode)
        return episode.terminated

    failure = learn_failure(old, changed_env(), success=reaches_the_goal, seed=seed, **options)
    assert failure.report is not None
    seen = {tuple(state) for state, _ in _steps(episodes, succeeded=False)}
    return _Learned(failure, failure.report.episodes, episodes, seen)


def _cut(learned: _Learned, examples: int) -> _Learned:
    """Learn from the first `examples` of each sign alone. Fig. 4 keeps the surplus; section 4 may not."""
    old, describer = learned.failure.old_policy, learned.failure.describer
    kept = [_steps(learned.episodes, succeeded)[:examples] for succeeded in (False, True)]
    positives, negatives = ([describer.example(FAIL, *step) for step in steps] for steps in kept)
    hypothesis = ilp.learn([HEAD_MODE, *describer.body_modes()], positives, negatives)
    failure = FailurePredicate(hypothesis.rules, describer, old)
    return learned._replace(failure=failure, seen_to_fail={tuple(state) for state, _ in kept[0]})


def _steps(episodes: list[Episode], succeeded: bool) -> list[tuple[Any, int]]:
    return [
        step
        for episode in episodes
        if episode.terminated == succeeded
        for step in zip(episode.observations, episode.actions, strict=False)
    ]
