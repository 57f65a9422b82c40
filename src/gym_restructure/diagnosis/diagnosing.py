"""`diagnose`: collect or take episodes, and say what changed."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from gym_restructure.core.checking import checked_episodes
from gym_restructure.core.episodes import Episode, Player, Runner
from gym_restructure.core.features import count_numbers
from gym_restructure.core.policies import Actor, check_spaces
from gym_restructure.core.spaces import check_count
from gym_restructure.descriptions import Description, Features
from gym_restructure.diagnosis.attributes import Env
from gym_restructure.diagnosis.copying import Blueprint
from gym_restructure.diagnosis.countable import diagnose_countable
from gym_restructure.diagnosis.effects import time_limit
from gym_restructure.diagnosis.findings import TRUSTED_BELOW, UNCHECKED, Findings, Traces
from gym_restructure.diagnosis.measured import diagnose_measured
from gym_restructure.diagnosis.placing import SetState
from gym_restructure.diagnosis.playback import Playback
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.result import Diagnosis
from gym_restructure.diagnosis.seeded import diagnose_seeded, seeded_runs
from gym_restructure.diagnosis.self_check import has_few_values
from gym_restructure.diagnosis.shooting import diagnose_hidden, stretches, varying_slots
from gym_restructure.diagnosis.simulator import UserKnobs
from gym_restructure.diagnosis.start_distribution import compare_starts
from gym_restructure.diagnosis.steps import RealSteps, thinned
from gym_restructure.diagnosis.study import Study
from gym_restructure.fixes import NO_FIX, FixedPolicy
from gym_restructure.fixes.limits import Forbid
from gym_restructure.fixes.policy import limits_around

MAX_OBSERVED_NUMBERS = 4096
MAX_MEASURED_STEPS, MAX_COUNTED_STEPS = 1000, 5000
"""A fit uses at most this many of the steps, in runs spread over the episodes."""
_FIRST_SHARE = 0.6
"""Of the budget, this much is spent before a first fit says whether to explore."""
_SEEDS_SHARE = 0.5
"""Of `max_seconds`, this much may go to playing episodes from their seeds."""
_Method = Literal["measured", "countable", "hidden", "starts"]


def diagnose(
    policy: Any = None,
    env: Env | None = None,
    *,
    env_before: Env | Callable[[], Env],
    budget: int = 500,
    episodes: Sequence[Episode] | None = None,
    features: Description | Features | None = None,
    knobs: UserKnobs | None = None,
    set_state: SetState | None = None,
    explore: bool = True,
    forbid: Forbid | None = None,
    max_deviation: Any = None,
    previous: Diagnosis | None = None,
    max_seconds: float = 120.0,
    seed: int = 0,
) -> Diagnosis:
    """Say what changed between `env_before` and the real env, and build a twin of the real one.

    Give a policy and the real env, or logged episodes, or both. With episodes alone, no real env is stepped.

    The real env may ignore seeds and have noisy sensors. Random changes to its actions begin only after 60%
    of `budget`. Two episodes that are truncated at one new length count as a new time limit. A parameter
    value at which the old env raises, gives NaN or loops for ever in Python is passed over.

    Limits, besides those in the manual:
    - An observation may have 4,096 numbers. A fit uses at most 1,000 steps, or 5,000 if observations are
      discrete: the latest ones where seeds are obeyed, and otherwise a spread over the log.
    - A condition is only as sharp as the steps around it. None is learned, nor any residual, where the fit
      replays seeds, estimates hidden state or has only first observations.
    - Estimating hidden state names at most two parameters, and needs a simulator without randomness and with
      at most 16 hidden numbers. A hidden phase, such as a wind's, must be constant or advance steadily.
    - Box2D's contacts cannot be restored. Without seeds, LunarLander is compared in flight only, and without
      rewards. BipedalWalker does not repeat itself from a seed, and its contacts hide small changes.

    Args:
        policy: What acts in `env`: the old policy.
        env: The changed env. Only its spaces, `reset`, `step` and masks are used.
        env_before: The env before the change, or a function that makes it. It is copied, and never stepped.
        budget: How many steps to take in `env`.
        episodes: Episodes of the changed env, by any policies. One that was cut short has neither
            `terminated` nor `truncated` set.
        features: What conditions may speak of: a callable `obs -> {name: value}` or a `Description`. By
            default the description that `env_before` offers, else the observation's components.
        knobs: More parameters to try, as `{name: (old value, function(env, value) that sets it)}`.
        set_state: A function `(env, observation)` that puts a copy of `env_before` in the state observed.
            By default that is learned from the copy's own steps.
        explore: Allow random changes to the policy's actions in `env`, if a first fit calls for them.
        forbid: A callable `(obs, action) -> bool`. No action for which it is true is taken in `env`.
        max_deviation: How far those random changes may move a continuous action: one number, or one each.
        previous: An earlier diagnosis against the same `env_before`, to start from. Give all the episodes
            again, old and new. Its features, knobs and `set_state` are kept.
        max_seconds: The CPU time after which a fit stops searching, and reports what it has.
        seed: Makes the result repeatable, unless `max_seconds` is reached.

    Example:
        >>> import gymnasium as gym
        >>> real, simulator = gym.make("Pendulum-v1", g=14.0), gym.make("Pendulum-v1")
        >>> diagnosis = diagnose(lambda obs: [-obs[2] / 4], real, env_before=simulator, budget=100)
        >>> [(change.name, change.before, round(change.after, 2)) for change in diagnosis.changes]
        [('g', 10.0, 14.0)]
    """
    seed = check_count("seed", seed, 0)
    if (policy is None) != (env is None) or (env is None and episodes is None):
        raise TypeError("diagnose needs a policy and the changed env, or episodes= of that env.")
    if previous is not None and not isinstance(previous, Diagnosis):
        raise TypeError(f"previous={previous!r} is not allowed: expected a Diagnosis.")
    if isinstance(max_seconds, bool) or not isinstance(max_seconds, int | float) or not max_seconds > 0:
        raise ValueError(f"max_seconds={max_seconds!r} is not allowed: expected a number above 0.")
    blueprint = Blueprint(env_before) if previous is None else previous._study.blueprint
    if not 0 < (size := count_numbers(blueprint.observation_space)) <= MAX_OBSERVED_NUMBERS:
        raise ValueError(
            f"env_before's observation has {size:,} numbers, and diagnose reads from 1 to "
            f"{MAX_OBSERVED_NUMBERS:,}: give it envs that observe the state, and not pictures of it."
        )
    spaces = blueprint.observation_space, blueprint.action_space
    known = checked_episodes(() if episodes is None else episodes, spaces, "env_before")
    if env is None:
        if not any(map(len, known)):
            raise ValueError("The episodes hold no steps.")
        study = Study(blueprint, known, features, knobs, set_state) if previous is None else previous._study
        return _fitted(study, known, previous, max_seconds, seed)
    runner = Runner(env)
    _check_same_spaces(blueprint, env)
    check_spaces(policy, env.observation_space, env.action_space)
    budget = check_count("budget", budget)
    # The old env is studied first, so that a fault in it costs no real steps.
    study = Study(blueprint, known, features, knobs, set_state) if previous is None else previous._study
    if limits := limits_around(policy, forbid, max_deviation):
        policy = FixedPolicy(policy, NO_FIX, study.describer, limits)
    player: Player = Actor(policy, env.action_space)
    for runner.budget in dict.fromkeys([max(round(_FIRST_SHARE * budget), 1) if explore else budget, budget]):
        played = []
        while not runner.exhausted:
            played.append(runner.play(player, seed * 100_003 + runner.resets))
        known += checked_episodes(played, spaces, "env_before")
        spent = 0 if previous is None or runner.steps == sum(map(len, played)) else previous.free_steps
        previous = _fitted(study, known, previous, max_seconds, seed)
        previous.free_steps += spent
        if previous.wants == "exploration":
            player = previous.explorer(policy, seed)
    assert previous is not None
    return previous


def _check_same_spaces(blueprint: Blueprint, env: Env) -> None:
    try:
        check_spaces(blueprint, env.observation_space, env.action_space)
    except ValueError as error:
        raise ValueError(str(error).replace("The policy's", "env_before's")) from None


def _fitted(
    study: Study, episodes: list[Episode], previous: Diagnosis | None, max_seconds: float, seed: int
) -> Diagnosis:
    simulator = study.simulator
    spent = 0 if previous is None else simulator.steps
    earlier = None if previous is None else previous._findings
    with simulator.in_use(max_seconds):
        steps, findings = _by_suitable_method(study, episodes, earlier, seed)
    old_limit = study.blueprint.spec and study.blueprint.spec.max_episode_steps
    if old_limit and (limit := time_limit(steps, old_limit)):
        findings.time_limit = old_limit, limit
    names = [*simulator.components.names, "reward"]
    traces = Traces(names, steps.times, steps.outputs, findings.old, findings.twin)
    return Diagnosis(study, findings, traces, steps.total, simulator.steps - spent)


def _by_suitable_method(
    study: Study, episodes: list[Episode], previous: Findings | None, seed: int
) -> tuple[RealSteps, Findings]:
    """Trust the seeds if they reproduce every step. Else go by the observations, and keep the better."""
    simulator = study.simulator
    spaces = simulator.observation_space, simulator.action_space
    steps = RealSteps(episodes, *spaces, thinned(episodes, MAX_MEASURED_STEPS))
    method = _method_for(study, steps)
    seeded = None
    if _seeds_may_tell_more(study, method) and (runs := seeded_runs(episodes, MAX_MEASURED_STEPS)):
        replayed = RealSteps(episodes, *spaces, runs)
        with simulator.hurried(_SEEDS_SHARE):
            seeded = diagnose_seeded(study, replayed, previous)
        if seeded is not None and (not seeded.unexplained or method == "starts"):
            return replayed, seeded
    if method == "hidden":
        steps = RealSteps(episodes, *spaces, stretches(steps))
        assert study.check.hidden is not None
        findings = diagnose_hidden(Replay(simulator, steps, seed), study.check.hidden, previous)
    elif method == "countable":
        steps = RealSteps(episodes, *spaces, thinned(episodes, MAX_COUNTED_STEPS))
        playback = Playback(simulator, steps, seed, study.check.sees_outcomes)
        findings = diagnose_countable(playback, study.describer, previous)
    elif method == "measured":
        steps, findings = _by_measurements(study, steps, previous, seed)
    else:
        unknown = np.full(steps.outputs.shape, np.nan)
        findings = Findings(
            "first observations", unknown, unknown, is_checked=False, caveats=[UNCHECKED.format(len(steps))]
        )
    if seeded is not None and seeded.values and findings.unexplained > TRUSTED_BELOW:
        return replayed, seeded
    if not (findings.is_checked or findings.differs):
        compare_starts(simulator, steps, findings)
    return steps, findings


def _method_for(study: Study, steps: RealSteps) -> _Method:
    simulator = study.simulator
    has_few = has_few_values(simulator, steps.before)
    # The self-check would be slow to say as much, since such envs copy whole objects at each step.
    if not (has_few or simulator.placer.can_move) and not varying_slots(simulator):
        return "starts"
    check = study.check
    is_countable = has_few and check.is_countable
    if not (check.sees_outcomes if is_countable else check.sees_state) and check.hidden is not None:
        return "hidden"
    return "countable" if is_countable else "measured"


def _seeds_may_tell_more(study: Study, method: _Method) -> bool:
    """Whether a step depends on more than its observation, which is fine enough to show that."""
    if method == "starts":
        return True
    check = study.check
    if method == "countable":
        return not check.sees_outcomes
    if method == "hidden":
        return not check.is_countable
    return not check.is_exact or study.simulator.state.has_bodies


def _by_measurements(
    study: Study, steps: RealSteps, previous: Findings | None, seed: int
) -> tuple[RealSteps, Findings]:
    simulator, check, episodes = study.simulator, study.check, steps.episodes
    spaces = simulator.observation_space, simulator.action_space
    caveats = []
    if simulator.state.has_bodies:
        airborne = Replay(simulator, steps, seed).before_contacts()
        if len(steps) / 4 < sum(run.last - run.first for run in airborne) < len(steps):
            steps, caveats = (
                RealSteps(episodes, *spaces, airborne),
                ["Steps after a contact were not compared."],
            )
    findings = diagnose_measured(Replay(simulator, steps, seed), check, study.describer, previous)
    findings.caveats += caveats
    is_rough = findings.unexplained > TRUSTED_BELOW or not (check.is_exact or simulator.state.has_bodies)
    if is_rough and check.hidden is not None and check.hidden.is_unobserved:
        # A change to a hidden speed shows in an observed position only a step later.
        short = RealSteps(episodes, *spaces, stretches(steps))
        other = diagnose_hidden(Replay(simulator, short, seed), check.hidden, findings)
        if other.values and other.are_named:
            return short, other
        findings.caveats += [each for each in other.caveats if each not in findings.caveats]
    return steps, findings
