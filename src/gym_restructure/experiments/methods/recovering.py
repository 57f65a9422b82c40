"""The ways of recovering from a change. Each is a function of a `Run`; its keywords go to the learner."""

import math
import time
from collections.abc import Mapping, MutableMapping
from contextlib import closing
from typing import Any

import gymnasium as gym

import gym_restructure as gr
from gym_restructure.core.objectives import spec_threshold
from gym_restructure.experiments.methods.guidance import Guided, fading_reuse, random_handover
from gym_restructure.experiments.methods.learners import Learner, as_learner, choose_learner
from gym_restructure.experiments.methods.networks import get_weights, learn, set_weights
from gym_restructure.experiments.methods.randomisation import Randomised
from gym_restructure.experiments.methods.tables import TableLearner, forgetting_table
from gym_restructure.experiments.runs import Run
from gym_restructure.tabular import PAPER_FORGETTING, ProfitSharingRule, TabularAgent

HIGHEST_LEVEL = 0.99
"""No number of episodes can show that a policy always succeeds, so `repair` is asked for at most this."""


def frozen(run: Run) -> None:
    """Keep the old policy as it is."""
    run.watch(_old_policy(run))


def scratch(run: Run, **settings: Any) -> None:
    """Learn afresh."""
    _learn_afresh(run, run.env, _learner(run), _tuned(run, "scratch") | settings)


def finetune(run: Run, **settings: Any) -> None:
    """Go on training a copy of the old policy.

    It keeps the weights, SAC's temperature, frozen statistics and the size of an update. The old policy fills
    a new replay buffer for at most 1,000 steps. Epsilon starts at 0.1, and a table's learning rate is 0.3.
    """
    learner = _learner(run)
    agent = learner.resume(run, run.env, _tuned(run, "finetune") | settings)
    run.watch(agent)
    learner.train(run, agent)


def domain_randomisation(run: Run, cache: MutableMapping[Any, Any] | None = None, **settings: Any) -> None:
    """Fine-tune in a `Randomised` old env for free, and then go on in the changed env as `finetune` does.

    `pretraining_steps` (by default, the budget) and `spread` (1.5) are for the first part, which keeps the
    old policy's own hyperparameters. It does not depend on the change, so runs of one old policy and env may
    share it through a `cache`. Each is charged its CPU time.

    Actions are delayed by up to two steps.
    """
    settings = _tuned(run, "finetune") | _tuned(run, "domain-randomisation") | settings
    steps, spread = settings.pop("pretraining_steps", run.budget), settings.pop("spread", 1.5)
    learner, key, cache = _learner(run), (run.seed, steps, spread), {} if cache is None else cache
    if key in cache:
        run.earlier_seconds = cache[key][1]
    else:
        started = time.process_time()
        with closing(Randomised(_old_env(run), spread, run.seed)) as env:
            learn(pretrained := learner.resume(run, env, {}), steps)
        cache[key] = get_weights(pretrained), time.process_time() - started, pretrained.num_timesteps
    weights, _, run.free_steps = cache[key]
    agent = learner.resume(run, run.env, settings)
    set_weights(agent, weights)
    run.watch(agent)
    run.score_now()
    learner.train(run, agent)


def forgetting(run: Run, **settings: Any) -> None:
    """Forgettable profit sharing, carried on through the change (Matsui et al., section 4).

    If the old policy is not a profit-sharing table, one is first trained in the old env, free of charge, for
    `pretraining_steps` steps (by default, the budget).
    """
    settings = {"forgetting": PAPER_FORGETTING.forgetting} | _tuned(run, "forgetting") | settings
    pretraining_steps = settings.pop("pretraining_steps", run.budget)
    learner, old = TableLearner(ProfitSharingRule), forgetting_table(run.old_policy)
    if old is not None:
        agent = old.copy(seed=run.seed).configure(**settings)
    else:
        with closing(_old_env(run)) as old_env:
            agent = TabularAgent(ProfitSharingRule(), old_env, seed=run.seed).configure(**settings)
            agent.learn(pretraining_steps)
        run.free_steps = pretraining_steps
    run.watch(agent.set_env(run.env))
    learner.train(run, agent)


def policy_reuse(run: Run, **settings: Any) -> None:
    """Learn afresh, exploring with the old policy: often early in an episode, seldom late.

    The old policy takes step t with probability 0.95 ** t, and the new learner is scored alone. Here, as in
    `jump_start` and `gate`, an off-policy learner learns from the executed action, and an on-policy one takes
    the old policy for part of the env.
    """
    settings = _tuned(run, "scratch") | _tuned(run, "policy-reuse") | settings
    _learn_afresh(run, Guided(run.env, _old_policy(run), fading_reuse(), run.seed), _learner(run), settings)


def jump_start(run: Run, **settings: Any) -> None:
    """Learn afresh, from the states to which the old policy leads in the first part of each episode.

    This follows Uchendu et al. (arXiv 2204.02372), with `random_handover`. The new learner is scored alone.
    """
    settings = _tuned(run, "scratch") | _tuned(run, "jump-start") | settings
    _learn_afresh(
        run, Guided(run.env, _old_policy(run), random_handover(), run.seed), _learner(run), settings
    )


def gate(run: Run, **settings: Any) -> None:
    """The paper's method (Figs. 2 and 4): learn where the old policy fails, and learn afresh only there.

    `examples` goes to `learn_failure`, which may spend up to half of the budget.
    """
    from gym_restructure.wrappers import PreconditionGateWrapper

    settings = _tuned(run, "scratch") | _tuned(run, "gate") | settings
    old, learner = _old_policy(run), _learner(run)
    with run.hold():
        failure = gr.learn_failure(
            old,
            run.env,
            examples=settings.pop("examples", None),
            budget=max(run.budget // 2, 1),
            success=run.success,
            features=run.features,
            seed=run.seed,
        )
    run.notes.update(clauses=failure.clauses, explanations=failure.explanations)
    if failure.clauses:
        agent = learner.start(run, PreconditionGateWrapper(run.env, old, failure), settings)
        run.watch(gr.GatedPolicy(old, agent, failure))
        learner.train(run, agent)


def repair(run: Run, **settings: Any) -> None:
    """`repair`, given the old env if there is one, and asked for the run's level.

    `budget` gives it fewer steps than the run allows.
    """
    settings = _tuned(run, "repair") | settings
    if run.scenario.make_old_env is None:
        _repair(run, settings)
        return
    # In one process, so that all of its CPU time is counted.
    with closing(_old_env(run)) as env_before:
        _repair(run, {"env_before": env_before, "jobs": 1, **settings})


def repair_without_simulator(run: Run, **settings: Any) -> None:
    """`repair` with the changed env alone."""
    _repair(run, _tuned(run, "repair") | _tuned(run, "repair-no-simulator") | settings)


def _repair(run: Run, settings: dict[str, Any]) -> None:
    budget = min(settings.pop("budget", None) or run.budget, run.budget)
    settings = _aim(run) | settings
    with run.hold():
        result = gr.repair(
            _old_policy(run),
            run.env,
            budget=budget,
            success=run.scenario.success,
            features=run.features,
            seed=run.seed,
            **settings,
        )
    # The meter decides: any step that `repair` did not count is taken to have come before its first fix.
    uncounted = max(0, run.steps - result.env_steps)
    run.score_history([(steps + uncounted, policy) for steps, policy in result.history])
    run.watch(result.policy)
    run.free_steps = result.free_steps
    run.verified_at = run.steps if result.status in ("repaired", "nothing broken") else math.inf
    run.notes.update(status=result.status, clauses=result.clauses, explanations=result.explanations)


def _aim(run: Run) -> dict[str, float]:
    """The run's level, as `repair` takes it."""
    if run.objective == "success":
        return {"level": min(run.level, HIGHEST_LEVEL)} if run.level else {}
    if run.level is not None:
        return {"target": run.level}
    return {"target": math.inf if (threshold := spec_threshold(run.env)) is None else threshold}


def plain_agent(run: Run, learner: Any, **settings: Any) -> None:
    """Train `learner` (a name such as "ls-q", an SB3 class or a `Learner`) from nothing."""
    tuned = _tuned(run, learner) if isinstance(learner, str) else {}
    _learn_afresh(run, run.env, as_learner(learner), tuned | settings)


def _learn_afresh(run: Run, env: gym.Env[Any, Any], learner: Learner, settings: Mapping[str, Any]) -> None:
    agent = learner.start(run, env, settings)
    run.watch(agent)
    learner.train(run, agent)


def _learner(run: Run) -> Learner:
    return choose_learner(run.scenario.learner, run.old_policy, run.env)


def _tuned(run: Run, method: str) -> dict[str, Any]:
    return dict(run.scenario.settings.get(method, {}))


def _old_env(run: Run) -> gym.Env[Any, Any]:
    if run.scenario.make_old_env is None:
        raise ValueError(f"This method needs the old env, and the scenario {run.scenario.name!r} has none.")
    return run.scenario.make_old_env()


def _old_policy(run: Run) -> Any:
    if run.old_policy is None:
        raise ValueError(f"This method needs an old policy, and the scenario {run.scenario.name!r} has none.")
    return run.old_policy
