"""`repair`: find failures, let the strategies propose patches, verify each, and feed its failures back in."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from gym_restructure.core.episodes import Runner
from gym_restructure.core.objectives import Success, success_test
from gym_restructure.core.policies import check_spaces
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import check_count
from gym_restructure.descriptions import Description, Features
from gym_restructure.repairing.continuous.detours import try_detours
from gym_restructure.repairing.continuous.imagination import can_imagine
from gym_restructure.repairing.continuous.learner import train_learner
from gym_restructure.repairing.continuous.rehearsal import rehearse
from gym_restructure.repairing.continuous.variation import vary_rules
from gym_restructure.repairing.countable.exploration import explore
from gym_restructure.repairing.countable.rebinding import rebind
from gym_restructure.repairing.countable.substitution import substitute
from gym_restructure.repairing.explanation import explain
from gym_restructure.repairing.lab import Lab, OutOfSteps
from gym_restructure.repairing.patch import Patch, Proposals
from gym_restructure.repairing.policy import PatchedPolicy
from gym_restructure.repairing.result import RepairResult, Status, SuccessRate
from gym_restructure.repairing.rewiring import rewire
from gym_restructure.repairing.verification import Verifier

FIRST_WORK, LATER_WORK = 24e6, 12e6
"""In imagined steps, of which a core does about two million a second."""
ENDLESS_STEPS = 1000
PATIENCE = 2.5
"""The search ends once it has taken this many times the steps at which it last improved."""


def repair(
    old_policy: Any,
    env: gym.Env[Any, Any],
    budget: int = 20_000,
    *,
    success: Success | None = None,
    features: Description | Features | None = None,
    seed: int | None = None,
    progress: Callable[[int, str], None] | None = None,
) -> RepairResult:
    """Find where a policy fails in `env`, and patch it there with a few rules.

    The env is a black box that is only reset and stepped. Ctrl-C returns the best repair verified so far.

    Args:
        old_policy: Anything with SB3's `predict`, or a callable `obs -> action`. It is never changed.
        env: The changed env. Its episodes must end.
        budget: The most env steps to take. Fewer are taken once the evidence suffices.
        success: Judges a finished `Episode`. By default `info["is_success"]`, else whether the return
            reaches the spec's `reward_threshold`.
        features: What rules may speak of: a callable `obs -> {name: value}`, or a relational `Description`.
            By default the env's own description, else each component of the observation.
        seed: Makes the result repeatable.
        progress: Called after each episode with the steps so far and what is being done.
    """
    began = time.perf_counter()
    runner = Runner(env, check_count("budget", budget))
    check_spaces(old_policy, env.observation_space, env.action_space)
    seed = None if seed is None else check_count("seed", seed, least=0)
    lab = Lab(
        runner, old_policy, success_test(env, success), Describer.for_env(env, features), seed, progress
    )
    verifier = Verifier(lab)
    convinced, notes = False, []
    try:
        if verifier.old_policy_fails():
            convinced = _search(lab, verifier)
            if not convinced and lab.steps < 0.8 * budget:
                notes.append("The search ended early because it had stopped improving.")
    except OutOfSteps:
        if not lab.judged and budget >= ENDLESS_STEPS:
            raise ValueError(
                f"No episode ended within the budget of {budget:,} steps: give the env a time limit, with "
                "gym.make(..., max_episode_steps=...), or raise the budget."
            ) from None
        notes.append("The budget ran out.")
    except KeyboardInterrupt:
        notes.append("Interrupted: this is the best that was verified so far.")
    return _result(lab, verifier, convinced, notes, began)


@dataclass
class _Strategy:
    """A source of patches. It gets its `share` of the steps, once the others have had `wait` steps."""

    activity: str
    proposals: Proposals
    share: Callable[[], float]
    wait: float = 0.0
    steps: int = 0


def _strategies(lab: Lab, verifier: Verifier) -> list[_Strategy]:
    """The strategies that suit the env. Their shares follow what is found out about it."""
    episode, graph = lab.steps / len(lab.trials), lab.graph

    def suspect_wiring() -> float:
        # Miswired controls break nearly every start, and no small patch helps much.
        return (0.3 if lab.is_noisy else 1.0) if (verifier.best or verifier.old).estimate < 0.4 else 0.05

    rewiring = _Strategy("Trying other wirings", rewire(lab), suspect_wiring, 200 + 8 * episode)
    if lab.states_recur:
        return [
            _Strategy("Exploring detours", explore(lab), lambda: 0.1 if graph.hides_state else 1.0),
            _Strategy("Trying single changes", substitute(lab), lambda: 3.0 * graph.hides_state),
            _Strategy("Trying related actions", rebind(lab), lambda: lab.describer.is_relational, 100),
            rewiring,
        ]
    without_model = [
        _Strategy("Trying detours", try_detours(lab), lambda: 1.0),
        _Strategy("Varying rules", vary_rules(lab), lambda: 1.0),
        _Strategy("Training a learner behind the gate", train_learner(lab), lambda: 1.0, 40 * episode),
        rewiring,
    ]
    if not can_imagine(lab):
        return without_model
    # A model learned from few steps may mislead until its computing is spent, so a later one starts afresh.
    later = [
        *without_model,
        _Strategy("Rehearsing in a new model", rehearse(lab, LATER_WORK), lambda: 3.0, 500),
    ]
    for strategy in later:
        strategy.wait += 3000 + 10 * episode
    return [_Strategy("Rehearsing in a learned model", rehearse(lab, FIRST_WORK), lambda: 3.0), *later]


def _search(lab: Lab, verifier: Verifier) -> bool:
    """Return True as soon as a patch convinces. Otherwise settle on the best of the imperfect ones."""
    strategies = _strategies(lab, verifier)
    while not _time_to_settle(lab, verifier):
        awake = [(each.wait + each.steps / share, each) for each in strategies if (share := each.share())]
        if not awake:
            break
        _, strategy = min(awake, key=lambda pair: pair[0])
        began, lab.activity = lab.steps, strategy.activity
        try:
            patch = next(strategy.proposals)
        except StopIteration as end:
            strategies.remove(strategy)
            if end.value and verifier.settle(end.value):
                return False
            continue
        if patch is not None and verifier.passes(patch):
            return True
        strategy.steps += lab.steps - began
    verifier.settle()
    return False


def _time_to_settle(lab: Lab, verifier: Verifier) -> bool:
    # The more patches there are to choose from, the more steps are kept back for choosing.
    reserve = min(verifier.settling_steps * len(verifier.candidates) ** 0.25, 0.25 * lab.budget)
    if lab.steps >= lab.budget - reserve:
        return True
    grace = max(10 * verifier.settling_steps, min(lab.budget / 4, 5000))
    return bool(verifier.history) and lab.steps > PATIENCE * verifier.improved_at + grace


def _result(lab: Lab, verifier: Verifier, convinced: bool, notes: list[str], began: float) -> RepairResult:
    old, best = verifier.old, verifier.best
    seen = [(observation, mask) for observation, _, mask in lab.situations(1000)]

    def policy(patch: Patch) -> PatchedPolicy:
        return PatchedPolicy(lab.old.policy, patch, lab.describer, seen)

    status: Status = "repaired" if convinced else "improved"
    if best is None:
        if verifier.history:
            notes.append(
                "A patch seemed to help, but was dropped for harm or doubt. It is in result.history."
            )
        status, best = "nothing broken" if old.trials and not old.failures else "nothing helped", old
    elif verifier.has_one_course(best):
        notes.append("The env showed one start and no randomness, so one episode stands for all.")
    if shortened := sum(bool(trial.succeeded) and not trial.episode.finished for trial in best.trials):
        notes.append(
            f"The env showed no randomness, so {shortened} episodes were counted as successes on joining "
            "a course that had already succeeded."
        )
    working = [patched for worked, patched in verifier.pairs(best) if worked and lab.replays]
    return RepairResult(
        policy=policy(best.patch),
        status=status,
        explanations=explain(lab, best.patch),
        before=SuccessRate(old.successes, len(old.trials)),
        after=SuccessRate(best.successes, len(best.trials)),
        kept=SuccessRate(sum(working), len(working)),
        env_steps=lab.steps,
        failed_episodes=sum(not trial.succeeded for trial in lab.trials),
        resets=lab.runner.resets,
        budget=lab.budget,
        seconds=time.perf_counter() - began,
        replays=lab.replays,
        success=lab.success,
        history=[(steps, policy(patch)) for steps, patch in verifier.history],
        old_episodes=[(trial.episode, bool(trial.succeeded)) for trial in old.trials],
        notes=notes,
    )
