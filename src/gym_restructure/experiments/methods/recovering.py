"""The ways of recovering from a change. Each is a function of a `Run`; its keywords go to the learner."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

import gym_restructure as gr
from gym_restructure.experiments.methods.guidance import Guided, fading_reuse, random_handover
from gym_restructure.experiments.methods.learners import Learner, as_learner, choose_learner
from gym_restructure.experiments.methods.tables import TableLearner, fits_a_table, table_of
from gym_restructure.experiments.runs import Run
from gym_restructure.tabular import PAPER_FORGETTING, ProfitSharingRule, TabularAgent


def frozen(run: Run) -> None:
    """Keep the old policy as it is."""
    run.watch(_old_policy(run))


def scratch(run: Run, **settings: Any) -> None:
    """Learn afresh."""
    _learn_afresh(run, run.env, _learner(run), _tuned(run, "scratch") | settings)


def finetune(run: Run, **settings: Any) -> None:
    """Go on training a copy of the old policy."""
    learner, old = _learner(run), _old_policy(run)
    if not learner.can_continue(old):
        raise ValueError(
            f"finetune cannot go on training a {type(old).__name__} with {learner}: it needs an SB3 model or "
            "a tabular agent, of the scenario's own algorithm."
        )
    agent = learner.resume(run, run.env, _tuned(run, "finetune") | settings)
    run.watch(agent)
    learner.train(run, agent)


def forgetting(run: Run, **settings: Any) -> None:
    """Forgettable profit sharing, carried on through the change (Matsui et al., section 4).

    If the old policy is not a profit-sharing table, one is first trained in the old env, free of charge, for
    `pretraining_steps` steps (by default, the budget).
    """
    settings = {"forgetting": PAPER_FORGETTING.forgetting} | _tuned(run, "forgetting") | settings
    pretraining_steps = settings.pop("pretraining_steps", run.budget)
    learner, old = TableLearner(ProfitSharingRule), table_of(run.old_policy)
    if old is not None and hasattr(old.rule, "forgetting"):
        agent = old.copy(seed=run.seed).configure(**settings)
    elif fits_a_table(run.env) and run.scenario.make_old_env is not None:
        with run.scenario.make_old_env() as old_env:
            agent = TabularAgent(ProfitSharingRule(), old_env, seed=run.seed).configure(**settings)
            agent.learn(pretraining_steps)
    else:
        raise ValueError("forgetting needs a profit-sharing old policy, or the old env and discrete spaces.")
    run.watch(agent.set_env(run.env))
    learner.train(run, agent)


def policy_reuse(run: Run, **settings: Any) -> None:
    """Learn afresh, exploring with the old policy: often early in an episode, seldom late."""
    settings = _tuned(run, "scratch") | _tuned(run, "policy-reuse") | settings
    _learn_afresh(run, Guided(run.env, _old_policy(run), fading_reuse(), run.seed), _learner(run), settings)


def jump_start(run: Run, **settings: Any) -> None:
    """Learn afresh, from the states to which the old policy leads in the first part of each episode."""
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
    """`repair` with its defaults, charged for all of its steps, verification included.

    `budget` gives it fewer steps than the run allows.
    """
    settings = _tuned(run, "repair") | settings
    budget = min(settings.pop("budget", None) or run.budget, run.budget)
    with run.hold():
        result = gr.repair(
            _old_policy(run),
            run.env,
            budget=budget,
            success=run.success,
            features=run.features,
            seed=run.seed,
            **settings,
        )
    run.notes.update(status=result.status, clauses=result.clauses, explanations=result.explanations)
    # The meter takes each unfinished episode for a failure, but `repair` also leaves those sure to succeed.
    run.failed_episodes = result.failed_episodes
    if found := [steps for steps, policy in result.history if policy.fix == result.policy.fix]:
        run.notes["found_at"] = found[0]
    run.watch(result.policy)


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


def _old_policy(run: Run) -> Any:
    if run.old_policy is None:
        raise ValueError(f"This method needs an old policy, and the scenario {run.scenario.name!r} has none.")
    return run.old_policy
