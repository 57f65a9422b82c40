"""Each equation against numbers that can be checked by hand."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gym_restructure.tabular import (
    PAPER_PROFIT_SHARING,
    PAPER_Q,
    LSRule,
    MeanProfitSharingRule,
    ProfitSharingRule,
    QRule,
)
from gym_restructure.tabular.q_learning import decayed, loosely_symmetric
from gym_restructure.tabular.rules import configured, learn_step
from gym_restructure.tabular.selection import epsilon_greedy, roulette
from gym_restructure.tabular.table import MISSING, ROWS, TERMINAL, TableArrays, stamp_of
from gym_restructure.tabular.trace import ROW, Trace

EVENLY = ((np.arange(1200) + 0.5) / 1200).tolist()


def play(rule, table, steps, others=()):
    """Learn from one terminated episode of (row, action, reward); `others` are another controller's steps."""
    trace = Trace.empty()
    trace.position[ROW] = steps[0][0]
    next_rows = [row for row, _, _ in steps[1:]] + [TERMINAL]
    for step, (_, action, reward) in enumerate(steps):
        learn_step(rule, table, trace, action, reward, next_rows[step], step not in others)
    rule.end_episode(table, trace)


def weights(rule, table, row):
    return [rule.preference(table, row, table.find(row, action)) for action in range(table.n_actions)]


def test_q_learning():
    rule, table = QRule(learning_rate=0.5, gamma=0.9, rate_decay=0), TableArrays.dense(2, 2, 0.0)
    rule.update(table, 1, 1, 10.0, TERMINAL)
    rule.update(table, 0, 0, -1.0, 1)
    assert weights(rule, table, 0) + weights(rule, table, 1) == [0.5 * (-1 + 0.9 * 5), 0, 0, 5]


def test_schedules():
    assert [PAPER_Q.epsilon_in(k) for k in (0, 25, 50, 59)] == [1, 0.5, 0, 0]
    assert [QRule(min_learning_rate=0.1).rate_at(visits) for visits in (1, 4, 400)] == [1, 0.5, 0.1]
    assert [decayed(16.0, power) for power in (0.25, 0.5, 0.75, 1)] == [1 / 2, 1 / 4, 1 / 8, 1 / 16]
    assert configured(QRule(), learning_rate=0.005).rate_at(100) == 0.005
    assert configured(QRule(), learning_rate=0.5, rate_decay=0.5).rate_at(100) == 0.05


def test_ls_counts_the_greedy_action_before_the_update_and_sums_its_rivals():
    assert loosely_symmetric(3, 2, 1, 2) == (3 + 1) / (3 + 1 + 2 + 0.75)
    rule, table = LSRule(), TableArrays.dense(1, 3, 0.0)
    for action, reward in [(0, -1.0), (0, 9.0), (0, 9.0), (1, 0.0)]:
        rule.update(table, 0, action, reward, TERMINAL)
    expected = [loosely_symmetric(*counts) for counts in [(3, 2, 2, 3), (1, 2, 4, 3), (1, 1, 4, 4)]]
    assert weights(rule, table, 0) == expected
    assert rule.best(table, 0) == 0


def test_profit_sharing_gives_a_thirteenth_to_each_step_before():
    table = TableArrays.dense(3, 1, 0.1)
    play(PAPER_PROFIT_SHARING, table, [(0, 0, -1.0), (1, 0, -1.0)])
    play(PAPER_PROFIT_SHARING, table, [(0, 0, -1.0), (1, 0, -1.0), (2, 0, 10.0)])
    assert table.value[:3].tolist() == pytest.approx([0.1 + 8 / 169, 0.1 + 8 / 13, 8.1])


def test_profit_sharing_leaves_the_old_policys_steps_off_the_path():
    rule, table = ProfitSharingRule(), TableArrays.dense(3, 3, 0.1)
    play(rule, table, [(0, 0, -1.0), (1, 0, -1.0), (2, 0, -1.0), (1, 0, 11.0)], others={1, 3})
    assert [weights(rule, table, row)[0] for row in range(3)] == pytest.approx([0.1 + 8 / 4, 0.1, 8.1])


@pytest.mark.parametrize("updates", [3, 400])
def test_forgetting_equals_sweeping_the_table(updates):
    rule, table, swept = ProfitSharingRule(forgetting=0.5), TableArrays.dense(1, 2, 0.1), np.full(2, 0.1)
    for _ in range(updates):
        play(rule, table, [(0, 1, 3.0)])
        swept = 0.5 * swept + [0, 3]
    np.testing.assert_allclose(weights(rule, table, 0), swept)


def test_mean_profit_sharing_credits_no_costly_detour():
    rule, table = MeanProfitSharingRule(gamma=0.5, rate_decay=1), TableArrays.dense(2, 2, 0.1)
    play(rule, table, [(0, 0, -1.0), (0, 1, -1.0), (1, 0, 8.0)])
    assert weights(rule, table, 0) + weights(rule, table, 1) == pytest.approx([0, 4, 8, 0.1])
    play(rule, table, [(0, 0, 0.0), (0, 1, 0.0), (1, 0, 16.0)], others={2})
    assert weights(rule, table, 0) + weights(rule, table, 1) == pytest.approx([2, 6, 8, 0.1])


def test_mean_profit_sharing_takes_only_the_cheapest_ending_for_a_goal():
    rule, table = MeanProfitSharingRule(), TableArrays.dense(2, 2, 0.1)
    play(rule, table, [(0, 0, -1.0), (1, 0, -100.0)])
    play(rule, table, [(0, 1, -1.0), (1, 1, -1.0)])
    assert weights(rule, table, 1) == pytest.approx([0, 1])


def test_mean_profit_sharing_forgets_old_credit():
    for forgetting, expected in [(1.0, 1 - 1 / 401), (0.5, 0.5)]:
        rule, table = MeanProfitSharingRule(rate_decay=1, forgetting=forgetting), TableArrays.dense(1, 1, 0.1)
        for reward in [1.0] * 400 + [0.0]:
            play(rule, table, [(0, 0, reward)])
        assert table.value[0] == pytest.approx(expected)


def test_selection_has_the_stated_chances():
    scores = [9.0, 1.0, 3.0, 0.0, 3.0]
    assert Counter(epsilon_greedy(scores, 1, 5, 0.2, u) for u in EVENLY) == {1: 60, 2: 540, 3: 60, 4: 540}
    assert Counter(roulette(scores, 1, 4, u) for u in EVENLY) == {1: 300, 2: 900}


keys = st.tuples(st.integers(-3, 3) | st.sampled_from([-(2**40), 2**31, 2**50]), st.integers(0, 20))


@given(st.lists(st.tuples(keys, st.sets(st.integers(0, 4), min_size=1)), max_size=150))
def test_the_table_keeps_every_value_as_it_grows_and_masks_change(visits):
    table, expected, last_legal = TableArrays.empty(2, 5, 0.5), {}, {}
    for key, allowed in visits:
        table, legal = table.with_room(), sorted(allowed)
        if (row := table.find_row(key)) == MISSING:
            row = table.add_row(key, legal, len(legal))
        table.set_legal(row, legal, len(legal))
        table.value[table.find(row, legal[0])] += 1
        expected[key, legal[0]] = expected.get((key, legal[0]), 0.5) + 1
        last_legal[key] = legal
    assert table.sizes[ROWS] == len(last_legal)
    for key, legal in last_legal.items():
        row = table.find_row(key)
        assert table.action[table.first[row] : table.stop[row]].tolist() == legal
        assert table.excerpt(row, range(5)).value.tolist() == [expected.get((key, a), 0.5) for a in range(5)]


def test_keys_of_one_hash_keep_their_own_rows_as_the_table_grows():
    # These share the last home slot, so they also spill past it.
    last = max(range(10_000), key=lambda key: stamp_of((key,), 1))
    keys = [(last + (index << 31),) for index in range(200)] + [(-index,) for index in range(1, 200)]
    table = TableArrays.empty(1, 1, 0.0)
    for key in keys:
        assert table.find_row(key) == MISSING
        table = table.with_room()
        table.add_row(key, [0], 1)
    assert list(map(table.find_row, keys)) == list(range(len(keys)))
