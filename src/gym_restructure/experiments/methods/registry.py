"""The methods' names, and which of them apply to a scenario."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial

from gym_restructure.core.randomness import isolated
from gym_restructure.experiments.methods import recovering
from gym_restructure.experiments.methods.learners import LEARNERS, choose_learner
from gym_restructure.experiments.methods.networks import NetworkLearner
from gym_restructure.experiments.methods.randomisation import can_randomise
from gym_restructure.experiments.methods.tables import RULES, fits_a_table, forgetting_table
from gym_restructure.experiments.runs import Method
from gym_restructure.experiments.scenario import Scenario

_RECOVERING: dict[str, Method] = {
    "frozen": recovering.frozen,
    "scratch": recovering.scratch,
    "finetune": recovering.finetune,
    "domain-randomisation": recovering.domain_randomisation,
    "forgetting": recovering.forgetting,
    "policy-reuse": recovering.policy_reuse,
    "jump-start": recovering.jump_start,
    "gate": recovering.gate,
    "repair": recovering.repair,
    "repair-no-simulator": recovering.repair_without_simulator,
}

METHODS: dict[str, Callable[..., object]] = {
    **_RECOVERING,
    **{name: partial(recovering.plain_agent, learner=name) for name in LEARNERS},
}


def default_methods(scenario: Scenario) -> list[str]:
    """The methods that apply to a scenario. With no old policy, they are plain agents."""
    if scenario.old_policy is None:
        with closing(scenario.make_env()) as env:
            return list(RULES) if fits_a_table(env) and scenario.learner is None else ["scratch"]
    left_out = set(_needs(scenario))
    if scenario.make_old_env is None:
        left_out.add("repair-no-simulator")  # It would be `repair` again.
    return [name for name in _RECOVERING if name not in left_out]


def check_methods(scenario: Scenario, methods: Iterable[Method]) -> None:
    """Refuse, before anything runs, settings for no method and a method that cannot apply."""
    if unknown := [name for name in scenario.settings if name not in METHODS]:
        raise ValueError(f"settings has no method {unknown[0]!r}: expected some of {', '.join(METHODS)}.")
    functions = [getattr(method, "func", method) for method in methods]
    for name, need in _needs(scenario).items():
        if _RECOVERING[name] in functions:
            raise ValueError(f"{name} cannot run on {scenario.name!r}: it needs {need}.")


def _needs(scenario: Scenario) -> dict[str, str]:
    """What the scenario lacks for each method that does not apply."""
    if scenario.old_policy is None:
        return {name: "an old policy" for name in _RECOVERING if name != "scratch"}
    has_old_env = scenario.make_old_env is not None
    with isolated(0), closing(scenario.make_env()) as env:
        old = scenario.old_policy(0)
        learner = choose_learner(scenario.learner, old, env)
        can_continue = learner.can_continue(old)
        is_network = can_continue and isinstance(learner, NetworkLearner)
        requirements = {
            "finetune": (
                can_continue,
                f"an SB3 model or a tabular agent of the scenario's learner, not a {type(old).__name__}",
            ),
            "domain-randomisation": (
                is_network and has_old_env and can_randomise(env),
                "an SB3 model, the old env, and observations in a Box of floats",
            ),
            "forgetting": (
                forgetting_table(old) is not None or (has_old_env and fits_a_table(env)),
                "a profit-sharing old policy, or the old env and discrete spaces",
            ),
            "gate": (
                scenario.objective != "return"
                or has_old_env
                or (scenario.success, scenario.target) != (None, None),
                "a way to tell a failed episode: success, a target or the old env",
            ),
        }
    return {name: need for name, (is_met, need) in requirements.items() if not is_met}
