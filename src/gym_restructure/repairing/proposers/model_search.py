"""Finding rules in a learned model, so that only the best of thousands is tried for real."""

from contextlib import suppress
from typing import Any

from gym_restructure.core.policies import Mask
from gym_restructure.fixes import NO_FIX, Fix
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.rollouts import Simulation, can_regress
from gym_restructure.repairing.models.surrogate import OffDistributionError
from gym_restructure.repairing.models.threshold_rules import Columns
from gym_restructure.repairing.proposers.rule_search import RuleSearch
from gym_restructure.repairing.protocol import Play, Proposal, Proposer, Quote, Task, idle_until, play


def search_in_a_model(log: Log) -> Proposer:
    """Propose the best rules in the model, learned anew after each try, until the computing is spent."""
    if not can_regress(log):
        return
    yield from idle_until(lambda: not log.states_recur)
    yield Quote(constants.PROBE_STEPS + log.usual_length)
    # A model learned from few steps may mislead until its computing is spent, so a second one starts afresh.
    with suppress(OffDistributionError):
        for work in constants.MODEL_WORK:
            yield from _search(log, work)
            yield Quote(log.steps)


def _search(log: Log, total_work: float) -> Task[None]:
    columns = Columns(log)
    # One success shows the model where the goal is. Where episodes are short, it is worth waiting for.
    while (
        log.steps < min(constants.SCOUTING_STEPS, log.budget)
        and not log.has_seen_good
        and len(log.trials) < 12
    ):
        if (yield Proposal(NO_FIX)).is_refused:
            break
    yield from _probe(log, NO_FIX)
    simulation = Simulation(columns)
    if not simulation.is_accurate:
        return
    yield from _look_at_starts(log)
    simulation.prepare()
    search = RuleSearch(simulation)
    tried: set[Fix] = set()
    while (work := min((total_work - simulation.work) / 2.2, constants.MOST_WORK)) > constants.LEAST_WORK:
        rules, success_rate = search.improve(constants.LEAST_WORK if simulation.is_lost else work)
        fix = columns.fix(rules)
        if simulation.is_lost:  # The rules are only a way to somewhere new, and not worth verifying.
            yield from play(Play("Looking for the goal", fix))
        elif fix:
            yield Proposal(fix, success_rate if log.objective.is_success else simulation.predicted(rules))
        if not fix or fix in tried or 0 < success_rate < 0.8:  # The model needs to see more.
            yield from _probe(log, fix)
        tried.add(fix)
        simulation.refit()
        if not simulation.is_accurate:
            return
        if not simulation.is_lost and any(
            trial.fix == fix and not trial.is_good for trial in log.trials[-2:]
        ):
            simulation.caution += search.overrated(rules)


def _look_at_starts(log: Log) -> Task[None]:
    """An env that obeys its seeds is a simulator, whose resets are cheap. Look at its starts."""
    if log.replays and log.may_look and not log.starts:
        yield [Play("Checking that a seed repeats a start", seed=log.trials[0].episode.seed, max_steps=0)]
        if log.replays:
            yield [Play("Looking at a start", max_steps=0) for _ in range(constants.STARTS - 1)]


def _probe(log: Log, fix: Fix) -> Task[None]:
    """Show the model what the other actions do, by holding random ones now and then."""
    until = log.steps + constants.PROBE_STEPS
    held: list[Any] = []

    def choose(observation: Any, usual_action: Any, mask: Mask | None) -> Any:
        if not held and log.rng.random() < 0.3:
            held.extend([log.actions.draw(log.rng, mask)] * int(log.rng.integers(1, 6)))
        return action if held and log.actions.allows(action := held.pop(), mask) else usual_action

    while log.steps < min(until, log.budget):
        trial = yield from play(Play("Probing what the actions do", fix, choose, max_steps=until - log.steps))
        if not len(trial.episode):
            return
