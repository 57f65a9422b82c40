"""Hill climbing on real episodes, for envs in which only whole episodes tell the truth."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gym_restructure.fixes import NO_FIX, Fix
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.protocol import Proposal, Proposer


@dataclass
class Variant[Form]:
    """A fix, the `form` in which it is varied, and the episodes played with it."""

    form: Form
    fix: Fix
    trials: list[Trial] = field(default_factory=list)

    @property
    def failures(self) -> list[Trial]:
        """Its failed episodes or, if there are none, any."""
        return [trial for trial in self.trials if not trial.is_good] or self.trials


def climb[Form](log: Log, unchanged: Form, vary: Callable[[Variant[Form]], Variant[Form]]) -> Proposer:
    """Yield a variation of the fix with the best record, or now and then that fix again."""
    variants = [Variant(unchanged, NO_FIX, log.judged_with(NO_FIX))]
    while True:
        variant = _leader(variants)
        if log.rng.random() < 0.8:
            variants.append(variant := vary(variant))
        candidate = yield Proposal(variant.fix)
        variant.trials = [trial for trial in candidate.trials if trial.is_good is not None]
        variants = [each for each in variants if each.trials]  # The user may have cut or refused it.


def _leader[Form](variants: list[Variant[Form]]) -> Variant[Form]:
    returns = [[trial.episode.total_reward for trial in variant.trials] for variant in variants]
    weight = constants.RETURN_WEIGHT / (np.concatenate(returns).std() + 1e-9)
    scores = [
        [bool(trial.is_good) + weight * total for trial, total in zip(variant.trials, totals, strict=True)]
        for variant, totals in zip(variants, returns, strict=True)
    ]
    usual = np.mean([score for record in scores for score in record[:1]] + scores[0])
    means = [
        (sum(record) + constants.VARIANT_PRIOR * usual) / (len(record) + constants.VARIANT_PRIOR)
        for record in scores
    ]
    return variants[int(np.argmax(means))]
