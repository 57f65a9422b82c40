import random
from itertools import product

import pytest
from ilp_helpers import ABOVE, BODY, facts, situations, texts

from gym_restructure.ilp import (
    Example,
    Settings,
    Struct,
    Theory,
    learn,
    parse_clauses,
    parse_modes,
    parse_term,
)
from gym_restructure.prolog.terms import make_list


def split(examples, holds):
    examples = list(examples)
    return [e for e in examples if holds(e)], [e for e in examples if not holds(e)]


@pytest.mark.parametrize("seed", range(5))
def test_membership_takes_two_clauses_whatever_the_examples(seed):
    modes = parse_modes(
        "modeh(*,has(+list,+item)). modeb(*,has(+list,+item)). modeb(1,+list = [-item|-list])."
    )
    rng = random.Random(seed)
    cases = [(rng.choices(range(5), k=rng.randint(1, 5)), rng.randrange(5)) for _ in range(60)]
    positives, negatives = (
        [Example(Struct("has", (make_list(items), item))) for items, item in cases if (item in items) == sign]
        for sign in (True, False)
    )
    hypothesis = learn(modes, positives, negatives, settings=Settings(clause_length=4))
    assert texts(hypothesis) == ["has(A,B) :- A = [B|C].", "has(A,B) :- A = [C|D], has(D,B)."]
    assert (hypothesis.missed, hypothesis.false_alarms) == (0, 0)
    assert hypothesis.rules[0].support == sum(items[0] == item for items, item in cases)


def test_reachability_in_a_graph_with_a_cycle():
    modes = parse_modes("modeh(1,path(+node,+node)). modeb(*,edge(+node,-node)). modeb(*,path(+node,+node)).")
    background = parse_clauses("".join(f"edge({n},{n + 1}). " for n in range(8)) + "edge(8,6).")
    pairs = [Example(Struct("path", pair)) for pair in product(range(9), repeat=2)]
    hypothesis = learn(modes, *split(pairs, lambda e: e.goal.args[1] > min(e.goal.args[0], 5)), background)
    assert texts(hypothesis) == ["path(A,B) :- edge(A,B).", "path(A,B) :- edge(A,C), path(C,B)."]


def test_a_positive_may_be_the_base_case():
    modes = parse_modes("modeh(1,even(+n)). modeb(1,before(+n,-n)). modeb(1,even(+n)).")
    numbers = [Example(Struct("even", (n,))) for n in range(12)]
    background = parse_clauses("before(N,M) :- N > 0, M is N - 1.")
    hypothesis = learn(modes, *split(numbers, lambda e: e.goal.args[0] % 2 == 0), background)
    assert texts(hypothesis) == ["even(0).", "even(A) :- before(A,B), before(B,C), even(C)."]


def test_recursion_over_each_examples_own_facts():
    modes = parse_modes("modeh(1,above(+block,+block,+state)). modeb(1,above(+block,+block,+state)).")
    goal, truth = parse_term("above(a,b,s)"), Theory(ABOVE)
    towers = [Example(goal, situation) for situation in situations(300, blocks=6)]
    learned = Theory(learn(modes + BODY[2:3], *split(towers, lambda e: truth.holds(goal, e.facts))).clauses)
    tall = facts("on(a,c,s). on(c,d,s). on(d,e,s). on(e,f,s). on(f,g,s). on(g,h,s). on(h,b,s).")
    assert len(learned.clauses) == 2
    assert learned.holds(goal, tall)
    assert not learned.holds(parse_term("above(b,a,s)"), tall)


def test_a_rule_that_fits_the_positives_but_never_ends_is_not_kept():
    # Each positive but the last has a positive after it, yet counting up from a negative goes on for ever.
    modes = parse_modes("modeh(1,small(+n)). modeb(1,next(+n,-n)). modeb(1,small(+n)).")
    numbers = [Example(Struct("small", (n,))) for n in range(9)]
    hypothesis = learn(modes, numbers[:6], numbers[6:], parse_clauses("next(N,M) :- M is N + 1."))
    assert texts(hypothesis) == [f"small({n})." for n in range(6)]
