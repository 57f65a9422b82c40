"""From counted situations to rules for `fail(S)`, and how well such rules do on other episodes."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from gym_restructure.core.features import SITUATION
from gym_restructure.core.situations import Describer
from gym_restructure.core.words import SITUATION_VARIABLE, readable
from gym_restructure.failure.evidence import FAIL, Count, Situation
from gym_restructure.failure.predicate import HEAD_MODE
from gym_restructure.failure.report import Confusion
from gym_restructure.failure.screening import screened
from gym_restructure.ilp import Clause, Example, Rule, Settings, Struct, Term, Theory, learn
from gym_restructure.prolog.terms import substitute

Counts = Mapping[Situation, Count]
Fitter = Callable[[Counts, Describer], Sequence[Clause]]

MISS_COST = 2.0
"""A missed failure costs an episode, and a false alarm only some learning."""
MAX_EXACT_RULES = 200
MANY_SITUATIONS = 5000
"""Past this many, weights are rounded. Most are then 1, and the learner need only count those examples."""
ALWAYS = Clause(Struct("fail", (SITUATION_VARIABLE,)))


def is_likely_to_fail(count: Count) -> bool:
    return MISS_COST * count.failures >= count.successes


def as_in_the_paper(counts: Counts, describer: Describer) -> Sequence[Clause]:
    """Progol with the declared modes and no noise. Every step met is an example (section 3.3)."""
    positives, negatives = (
        [situation.example._replace(weight=count[sign]) for situation, count in counts.items() if count[sign]]
        for sign in (0, 1)
    )
    problem = screened([HEAD_MODE, *describer.body_modes()], positives, negatives)
    return learn(*problem, describer.background_clauses).clauses


def without_generalising(counts: Counts, describer: Describer) -> Sequence[Clause]:
    """One clause for each situation seen to fail, with its whole description as the body (Fig. 8)."""
    general = {SITUATION: SITUATION_VARIABLE}
    return [
        Clause(ALWAYS.head, tuple(substitute(fact, general) for fact in situation.example.all_facts()))
        for situation, count in counts.items()
        if count.failures
    ]


def likely_failures(
    counts: Counts, describer: Describer, *, purity: float, max_rules: int
) -> Sequence[Clause]:
    """Learn rules for where failure is likely, with both classes weighing the same.

    Each rule is at least `purity` right. At 1, and without real numbers, even one failure may get a rule.
    """
    positives: list[Example] = []
    negatives: list[Example] = []
    for situation, count in counts.items():
        # A situation met often is surer, but the few that every episode passes must not outweigh the rest.
        weight = math.sqrt(sum(count))
        example = situation.example._replace(
            weight=round(weight) if len(counts) > MANY_SITUATIONS else weight
        )
        (positives if is_likely_to_fail(count) else negatives).append(example)
    if not positives or not negatives:
        return [ALWAYS] if positives else []
    positives.sort(key=lambda example: -example.weight)
    failing, working = (sum(example.weight for example in side) for side in (positives, negatives))
    is_exact = purity == 1 and positives[0].readings is None
    settings = Settings(
        clause_length=7,
        # Many facts need a long search. Few examples can afford one, and get tidier rules from it.
        nodes=min(5000, max(500, 8 * len(positives[0].facts) ** 2, 500_000 // len(counts))),
        noise=0 if purity == 1 else None,
        miss_cost=MISS_COST * working / failing,
        min_confidence=purity * failing / (purity * failing + (1 - purity) * working),
        min_support=1 if is_exact else failing / (10 * max_rules),
        max_rules=MAX_EXACT_RULES if is_exact else max_rules,
        ungeneralised="describe" if is_exact and len(positives) <= MAX_EXACT_RULES else "drop",
    )
    problem = screened([HEAD_MODE, *describer.body_modes(free=True)], positives, negatives)
    return learn(*problem, describer.background_clauses, settings).clauses


CANDIDATES: Sequence[Fitter] = [
    partial(likely_failures, purity=purity, max_rules=max_rules)
    for purity, max_rules in ((0.5, 6), (0.85, 16), (1, 32))
]
"""From a few broad rules, which suit noise, to many exact ones. Held-out episodes choose among them."""


def fitted(fit: Fitter, counts: Counts, describer: Describer) -> list[Clause]:
    """Apply `fit`, unless the episodes all ended alike and leave nothing to learn."""
    if not any(count.failures for count in counts.values()):
        return []
    if fit is not without_generalising and not any(count.successes for count in counts.values()):
        return [ALWAYS]
    return [readable(clause) for clause in fit(counts, describer)]


def _first_matches(clauses: Sequence[Clause], counts: Counts, describer: Describer) -> list[int | None]:
    theory = Theory(clauses, describer.background_clauses)
    examples = [situation.example for situation in counts]
    names = examples[0].readings.names if examples and examples[0].readings else ()
    needed = [(name, column) for column, name in enumerate(names) if name in theory.needs]

    def facts(example: Example) -> list[Term]:
        values = example.readings.values if example.readings else ()
        return [*example.facts, *(Struct(name, (SITUATION, float(values[at]))) for name, at in needed)]

    return [theory.first_clause(FAIL, facts(example)) for example in examples]


def confusion(clauses: Sequence[Clause], counts: Counts, describer: Describer) -> Confusion:
    """Score rules on situations, each counted once however often it was met."""
    cells = [0, 0, 0, 0]
    for count, match in zip(counts.values(), _first_matches(clauses, counts, describer), strict=True):
        cells[2 * (not is_likely_to_fail(count)) + (match is None)] += 1
    return Confusion(*cells)


def with_figures(clauses: Sequence[Clause], counts: Counts, describer: Describer) -> list[Rule]:
    """Give each clause the failures among the examples that it is the first to cover, and their share."""
    failures, successes = [0] * len(clauses), [0] * len(clauses)
    for count, match in zip(counts.values(), _first_matches(clauses, counts, describer), strict=True):
        if match is not None:
            failures[match] += count.failures
            successes[match] += count.successes
    return [
        Rule(clause, support, support / (support + wrong))
        for clause, support, wrong in zip(clauses, failures, successes, strict=True)
        if support
    ]
