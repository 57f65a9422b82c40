"""Whether one policy's scores are higher than another's, when both records are watched as they grow."""

import math

from scipy import special, stats

from gym_restructure.repairing import constants
from gym_restructure.repairing.candidates import Candidate

LIKELY_GAIN = 1.5
"""In standard deviations of a score: the size of gain that the test is quickest to show."""


def chance_of_no_gain(new: Candidate, old: Candidate, is_success: bool) -> float:
    """The one-sided p-value for a single look: Fisher's exact test, or Welch's."""
    if is_success:
        wins, old_wins = (round(each.mean * each.episodes) for each in (new, old))
        total = new.episodes + old.episodes
        return float(stats.hypergeom.sf(wins - 1, total, wins + old_wins, new.episodes)) if wins else 1.0
    if min(new.episodes, old.episodes) < constants.LEAST_RETURNS:
        return 1.0
    least = 1e-9 * (abs(new.mean) + abs(old.mean) + 1e-9)
    records = [(each.mean, max(each.deviation, least), each.episodes) for each in (new, old)]
    return float(stats.ttest_ind_from_stats(*records[0], *records[1], False, "greater").pvalue)


def evidence_of_gain(new: Candidate, old: Candidate, is_success: bool) -> float:
    """The likelihood ratio of a gain to none, averaged over a half-normal prior on the gain.

    The difference of two means moves as a Brownian motion in the time n m / (n + m), whichever policy is
    played next. So with no gain the ratio is a martingale, in the normal approximation, and it ever reaches
    1 / alpha with a chance of at most alpha. The normal score is taken from the exact p-value.
    """
    if not (new.episodes and old.episodes):
        return 0.0
    score = -special.ndtri(min(max(chance_of_no_gain(new, old, is_success), 1e-100), 0.5))
    information = LIKELY_GAIN**2 * new.episodes * old.episodes / (new.episodes + old.episodes)
    shrunk = score * math.sqrt(information / (1 + information))
    return float(2 * math.exp(shrunk**2 / 2) * special.ndtr(shrunk) / math.sqrt(1 + information))
