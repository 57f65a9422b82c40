"""Simulate `ChangeMonitor`'s tests: their delays and their false alarms. See docs/performance.md.

python scripts/evaluate_monitor.py
"""

import numpy as np

from gym_restructure.wrappers.cusum import Cusum, MeanCusum


def episodes_per_alarm(test, rate, episodes):
    alarms, test.statistic = 0, 0.0
    for succeeded in (np.random.default_rng(0).random(episodes) < rate).tolist():
        if test.update(succeeded):
            alarms, test.statistic = alarms + 1, 0.0
    return episodes / alarms


print("| Expected | Falls to | `false_alarm_rate` | Episodes to notice | Episodes per false alarm |")
print("|---|---|---|---|---|")
for expected, fallen, allowed in [(0.95, 0.5, 1e-3), (0.95, 0.5, 1e-4), (0.95, 0.8, 1e-3), (0.7, 0.35, 1e-3)]:
    test = Cusum(expected, expected / 2, allowed)
    delay, quiet = episodes_per_alarm(test, fallen, 200_000), episodes_per_alarm(test, expected, 5_000_000)
    print(f"| {expected} | {fallen} | {allowed:g} | {delay:.1f} | {quiet:,.0f} |")


def episodes_to_notice(before, after, mean, rng):
    """Returns fall after 100 episodes."""
    test, count = MeanCusum(mean, 1e-3), 1
    for _ in range(100):
        test.update(before(rng))
    while not test.update(after(rng)):
        count += 1
    return count


def false_alarms(draw, mean, rng, episodes):
    alarms, test = 0, MeanCusum(mean, 1e-3)
    for _ in range(episodes):
        if test.update(draw(rng)):
            alarms, test = alarms + 1, MeanCusum(mean, 1e-3)
    return alarms


def normal(mean):
    return lambda rng: rng.normal(mean, 10)


def all_or_nothing(mean):
    return lambda rng: 500.0 * (rng.random() < mean / 500)


print("\n| Returns | Mean falls | Episodes to notice | Episodes per false alarm |\n|---|---|---|---|")
for name, returns, mean, fallen in [
    ("Normal, deviation 10", normal, 100, 90),
    ("Normal, deviation 10", normal, 100, 50),
    ("500 or 0", all_or_nothing, 475, 250),
]:
    rng = np.random.default_rng(0)
    delay = np.mean([episodes_to_notice(returns(mean), returns(fallen), mean, rng) for _ in range(500)])
    quiet = 1_000_000 / max(1, false_alarms(returns(mean), mean, rng, 1_000_000))
    print(f"| {name} | {mean} to {fallen} | {delay:.1f} | {quiet:,.0f} |")
