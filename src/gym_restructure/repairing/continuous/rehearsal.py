"""Finding fixes in a learned model, so that only the best of thousands is tried for real."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gym_restructure.core.policies import Mask
from gym_restructure.repairing.continuous.imagination import Imagination
from gym_restructure.repairing.continuous.rule_search import GOOD_ENOUGH, RuleSearch
from gym_restructure.repairing.continuous.stand_in import UnimaginableError
from gym_restructure.repairing.lab import Lab, follow_old
from gym_restructure.repairing.numeric_rules import Columns
from gym_restructure.repairing.patch import Patch, Proposals

# Computing, in imagined steps: at most and at least for one search.
MOST_WORK, LEAST_WORK = 10e6, 3e5
PROBE_STEPS = 120
SCOUTING_STEPS = 300


def rehearse(lab: Lab, total_work: float) -> Proposals:
    """Yield the best patch in the model, learned anew after each try, until `total_work` is spent."""
    with suppress(UnimaginableError):
        yield from _rehearse(lab, total_work)
    return None


def _rehearse(lab: Lab, total_work: float) -> Iterator[Patch | None]:
    columns = Columns(lab)
    # One success shows the model where the goal is. Where episodes are short, it is worth waiting for.
    while lab.steps < SCOUTING_STEPS and not lab.has_seen_success and len(lab.trials) < 12:
        lab.play(follow_old)
    yield from _probe(lab, Patch())
    imagination = Imagination(columns)
    search = RuleSearch(imagination)
    tried: set[Patch] = set()
    has_learner = False
    while (work := min((total_work - imagination.work) / 2.2, MOST_WORK)) > LEAST_WORK:
        rules, success_rate = search.improve(LEAST_WORK if imagination.is_lost else work)
        patch = columns.patch(rules)
        if imagination.is_lost:  # The patch is only a way to somewhere new, and not worth verifying.
            lab.play(lab.patcher(patch))
            yield None
        elif patch:
            if success_rate < GOOD_ENOUGH:
                lab.doubted.add(patch)
            yield patch
        if not patch or patch in tried or 0 < success_rate < 0.8:  # The model needs to see more.
            yield from _probe(lab, patch)
        if tried and success_rate < 0.8 and not has_learner and not imagination.is_lost:
            search.train_learner(work / 2)
            has_learner = True
        tried.add(patch)
        imagination.refit()
        if not imagination.is_lost and any(
            trial.patch == patch and not trial.succeeded for trial in lab.trials[-2:]
        ):
            imagination.caution += search.overrated(rules)


def _probe(lab: Lab, patch: Patch) -> Iterator[None]:
    """Show the model what the other actions do, by holding random ones now and then."""
    until, patcher = lab.steps + PROBE_STEPS, lab.patcher(patch)
    held: list[Any] = []

    def choose(observation: Any, old_action: Any, mask: Mask | None) -> Any:
        if not held and lab.rng.random() < 0.3:
            held.extend([lab.actions.draw(lab.rng, mask)] * int(lab.rng.integers(1, 6)))
        if held and lab.actions.allows(action := held.pop(), mask):
            return action
        return patcher(observation, old_action, mask)

    while lab.steps < until:
        lab.play(choose, fixed=False, stop=lambda episode: lab.steps >= until)
        yield None
