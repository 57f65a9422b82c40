"""The benchmark's three suites, as scenarios with their baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from gym_restructure.experiments.benchmark.case import Case
from gym_restructure.experiments.benchmark.development import CASES
from gym_restructure.experiments.benchmark.held_out import HELD_OUT_CASES
from gym_restructure.experiments.own_scenario import make_by_id
from gym_restructure.experiments.scenario import Scenario
from gym_restructure.experiments.scenarios import SCENARIOS, get_scenario
from gym_restructure.experiments.scenarios.networks import ShippedNetwork
from gym_restructure.loading import load_policy

SUITES = {"development": tuple(CASES), "held-out": tuple(HELD_OUT_CASES), "scenarios": SCENARIOS}

_ON_POLICY = [
    {},
    {"n_steps": 512, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4},
    {"n_steps": 256, "batch_size": 64, "n_epochs": 10, "learning_rate": 1e-3},
    {"n_steps": 2048, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4},
]
_OTHER_HORIZON = {**_ON_POLICY[2], "gamma": 0.99, "gae_lambda": 0.95}
"""One more for PPO outside MuJoCo, where its networks are small."""

_EVERY_STEP = {"train_freq": 1, "gradient_steps": 1, "learning_starts": 200}
_OFF_POLICY = [{}, {**_EVERY_STEP, "learning_rate": 1e-3, "tau": 0.02}]
_Q_NETWORK = {"train_freq": 4, "gradient_steps": 1, "n_steps": 4, "learning_starts": 200}
_CANDIDATES: dict[str, list[dict[str, Any]]] = {
    "ppo": _ON_POLICY,
    "a2c": [{}, {"n_steps": 16, "learning_rate": 7e-4}, {"n_steps": 32, "learning_rate": 3e-3}],
    "dqn": [{}, {**_Q_NETWORK, "learning_rate": 1e-3}, {**_Q_NETWORK, "learning_rate": 1e-4}],
    "sac": _OFF_POLICY,
    "tqc": _OFF_POLICY,
}
"""What fine-tuning tries, by algorithm. `{}` is the agent's own settings."""

_SECONDS_A_STEP = {"ppo": 1e-3, "a2c": 5e-4, "dqn": 2e-3, "sac": 8e-3, "tqc": 12e-3, "table": 1e-6}
"""Rough costs, which only decide the order of the work and how much tuning is affordable."""

_LONGEST_TUNED_RUN = 200.0
"""Cases whose runs take more seconds than this share one tuning for each agent."""

_ON_POLICY_PRETRAINING = 256_000


@dataclass(frozen=True)
class Entry:
    """One row of the benchmark.

    Attributes:
        scenario: The change, and the policy that it breaks.
        baselines: The methods that `repair` is measured against.
        seconds: About how long a baseline's run takes.
        agent: Entries with the same agent have the same old policy and old env.
        candidates: The settings of fine-tuning to try. With none, the scenario's own hold.
        tuned_on: The case on which they are tried.
    """

    scenario: Scenario
    baselines: Sequence[str]
    seconds: float
    agent: str
    candidates: Sequence[dict[str, Any]] = ()
    tuned_on: str = ""


def entry(name: str, zoo: Path | None) -> Entry:
    """Return a case or a named scenario. `zoo` is a clone of github.com/DLR-RM/rl-trained-agents."""
    if name in SCENARIOS:
        return _named_scenario(get_scenario(name))
    cases = CASES | HELD_OUT_CASES
    if name not in cases:
        raise ValueError(f"Unknown case {name!r}: expected one of {', '.join([*cases, *SCENARIOS])}.")
    case = cases[name]
    if zoo is None or not (zoo / case.agent).is_dir():
        raise FileNotFoundError(
            f"{name} needs the agent {case.agent}, which is not in {zoo or 'any folder given'}: pass the "
            "path of a clone of github.com/DLR-RM/rl-trained-agents."
        )
    algorithm = case.agent.partition("/")[0]
    seconds = case.budget * _SECONDS_A_STEP[algorithm]
    first_of_agent = next(other.name for other in cases.values() if other.agent == case.agent)
    return Entry(
        _scenario(case, zoo.resolve(), is_on_policy=algorithm in ("ppo", "a2c")),
        ("finetune", "domain-randomisation"),
        seconds,
        case.agent,
        [_OTHER_HORIZON] * (algorithm == "ppo" and not case.hardware) + _CANDIDATES[algorithm],
        name if seconds <= _LONGEST_TUNED_RUN else first_of_agent,
    )


def _scenario(case: Case, zoo: Path, is_on_policy: bool) -> Scenario:
    pretraining = _ON_POLICY_PRETRAINING if is_on_policy else case.budget
    return Scenario(
        name=case.name,
        summary=f"{case.agent} in {case.env_id}. {case.summary}",
        make_env=partial(_make, case.name, "make_env"),
        make_scoring_env=partial(_make, case.name, "make_scoring_env"),
        make_old_env=partial(make_by_id, case.env_id),
        old_policy=partial(_agent, zoo / case.agent),
        budget=case.budget,
        objective="return",
        eval_episodes=10 if case.hardware else 20,
        settings={"domain-randomisation": {"pretraining_steps": pretraining}},
    )


def _make(name: str, factory: str) -> Any:
    return getattr((CASES | HELD_OUT_CASES)[name], factory)()


def _agent(folder: Path, seed: int) -> Any:
    return _loaded(folder)


_loaded = lru_cache(maxsize=16)(load_policy)


def _named_scenario(scenario: Scenario) -> Entry:
    if not isinstance(old := scenario.old_policy, ShippedNetwork):
        return Entry(
            scenario, ("finetune", "scratch"), scenario.budget * _SECONDS_A_STEP["table"], scenario.name
        )
    seconds = scenario.budget * _SECONDS_A_STEP[old.algorithm]
    return Entry(scenario, ("finetune", "scratch", "domain-randomisation"), seconds, scenario.name)
