"""Progol's covering loop: saturate an example, search for its best clause, set aside what that covers."""

import gc
import heapq
import math
import warnings
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from gym_restructure.ilp import bitsets
from gym_restructure.ilp.bottom import Saturator, numbers_are_arguments
from gym_restructure.ilp.columns import NumberTable
from gym_restructure.ilp.components import Component, TableCache
from gym_restructure.ilp.examples import Dataset, Example
from gym_restructure.ilp.head import Head
from gym_restructure.ilp.hypothesis import Hypothesis, Rule
from gym_restructure.ilp.lattice import Lattice
from gym_restructure.ilp.memory import collector_paused
from gym_restructure.ilp.modes import Mode
from gym_restructure.ilp.recursion import RecursiveChoice, proved
from gym_restructure.ilp.scoring import RuleScorer, ScoredClause
from gym_restructure.ilp.search import ClauseSearch
from gym_restructure.ilp.settings import Settings
from gym_restructure.ilp.symmetry import with_shared_names
from gym_restructure.ilp.thresholds import Bounds, BoxFitter
from gym_restructure.ilp.ungeneralised import UngeneralisedClauses, as_facts
from gym_restructure.ilp.windowing import distinct_numbers, learn_in_windows
from gym_restructure.prolog.floats import marked, unmarked
from gym_restructure.prolog.limits import ProofError
from gym_restructure.prolog.program import Program
from gym_restructure.prolog.terms import Clause, Signature, Var, show, signature, tidy
from gym_restructure.prolog.theory import Theory

_MANY_EXAMPLES = 5000
_PATIENCE = 20  # After this many seeds in a row give no rule, ever fewer of the rest are tried.
_DEFAULTS = Settings()


class _HeadLearner:
    """Finds clauses for one head mode, and keeps what one search can pass on to the next."""

    def __init__(
        self, mode: Mode, body: Sequence[Mode], program: Program, scorer: RuleScorer, required: set[Signature]
    ) -> None:
        self.head, self.scorer = Head(mode, scorer.data, program), scorer
        self.columns = NumberTable(self.head, body if scorer.settings.max_thresholds else ())
        self.fitter = BoxFitter(self.columns.table, scorer)
        relational = [other for other in body if other not in self.columns.modes]
        self.saturator = Saturator(
            self.head, body if numbers_are_arguments(mode, body) else relational, scorer, required
        )
        self.empty = Component(self.head.fitting, 0, TableCache(scorer.data.size))
        self.is_too_large = distinct_numbers(relational, scorer.data, program) > self.empty.cache.max_rows

    def best_clause(self, seed: int, to_beat: float) -> ScoredClause | None:
        scorer = self.scorer
        if self.empty.cache.components > self.empty.cache.capacity:
            self.empty = Component(self.head.fitting, 0, TableCache(scorer.data.size))
            gc.collect()
        lattice = Lattice(self.saturator.saturate(seed), self.empty, scorer.positives, scorer.negatives)
        if lattice.bottom.required == 0:
            return None
        has_columns = self.columns.table.shape[1] > 0 and scorer.settings.max_thresholds > 0
        search = ClauseSearch(lattice, scorer, to_beat, keep_leaders=has_columns)
        search.run()
        best, box, score = search.best, Bounds(), search.score
        leaders = [node for length in sorted(search.leaders) for _, node in search.leaders[length]]
        tried = set()
        for node in [lattice.root, *leaders] if has_columns else ():
            examples = (node.positives, node.negatives)
            ceiling = scorer.score(*scorer.weigh(node.positives, 0))
            if ceiling <= score or examples in tried or not lattice.is_complete(node):
                continue
            tried.add(examples)
            if fitted := self.fitter.fit(*examples, seed):
                inside = self.fitter.cover(fitted)
                p, n = scorer.weigh(node.positives & inside, node.negatives & inside)
                if (value := scorer.score(p, n) - node.cost - scorer.cost(0, 2 * len(fitted))) > score:
                    best, box, score = node, fitted, value
        if best is None:
            return None
        body = (*[literal.goal() for literal in best.body], *self.columns.literals(box))
        cover = lattice.cover(best) & self.fitter.cover(box)
        return ScoredClause(tidy(Clause(lattice.bottom.head, body)), cover, score)


@collector_paused()
def learn(
    modes: Iterable[Mode],
    positives: Iterable[Example],
    negatives: Iterable[Example],
    background: Iterable[Clause] = (),
    settings: Settings = _DEFAULTS,
) -> Hypothesis:
    """Learn rules that cover the positives and not the negatives. The same input gives the same rules.

    The search is not exhaustive: it tries fewer clauses the less it could gain, and fewer positives after 20
    give no rule. A bottom clause is cut off at 2,000 literals. Where objects have too many distinct numbers
    (about 3,000 among 100,000 examples), it learns from a sample and its mistakes. Figures always count all
    the examples.

    Base cases of a recursive rule may be learned, or given as background. A recursive program is kept only if
    it beats the rules without recursion. Each example's proof must end within 100,000 inferences, and the
    recursive call must get a new term, so `p(A,B) :- p(B,A)` is not learned. For some positive, each such
    call must itself be a positive or follow without recursion. So Fibonacci and quicksort are not learned
    from the three examples that GILPS gives of each, nor does Aleph learn them.

    Args:
        modes: What the head and the body of a clause may contain.
        positives: Goals that should follow. They are taken as seeds in this order.
        negatives: Goals that should not.
        background: Facts and rules that hold in every example.
        settings: Bounds on the search, and the tests that a rule must pass.

    Example:
        >>> from gym_restructure.ilp import parse_clauses, parse_modes, parse_term
        >>> modes = parse_modes("modeh(1, flies(+animal)). modeb(1, bird(+animal)).")
        >>> owl, cat = Example(parse_term("flies(owl)")), Example(parse_term("flies(cat)"))
        >>> print(learn(modes, [owl], [cat], parse_clauses("bird(owl).")))
        flies(A) :- bird(A).  % support 1, confidence 1.00
    """
    modes, positives, negatives = list(modes), list(positives), list(negatives)
    for kind, items in ((Mode, modes), (Example, positives), (Example, negatives)):
        if wrong := [item for item in items if not isinstance(item, kind)]:
            raise TypeError(f"Expected {kind.__name__} objects, not {type(wrong[0]).__name__}.")
    if unknown := [slot for mode in modes for slot in mode.slots if slot.sign not in ("+", "-", "#")]:
        raise ValueError(f"The sign of a slot is '+', '-' or '#', not {unknown[0].sign!r}.")
    modes = [mode._replace(template=marked(mode.template)) for mode in modes]
    background = list(background)
    program = Program(background)
    targets = {signature(mode.template) for mode in modes if mode.head}
    if not targets:
        raise ValueError("No mode says what to learn: declare one such as modeh(1, fail(+state)).")
    examples, has_base_cases = positives + negatives, not targets.isdisjoint(program.clauses)
    if len(examples) > _MANY_EXAMPLES and not has_base_cases and not _recursive(modes, program):
        examples = with_shared_names(examples, modes, program)
    data = Dataset(examples[: len(positives)], examples[len(positives) :])
    program.private, scorer = data.private, RuleScorer(data, settings)
    _warn_of_undefined(modes, program)

    given = proved(Theory([], background), data, data.all) if has_base_cases else 0
    recursive = _recursive(modes, program)
    plain = [mode for mode in modes if mode.head or signature(mode.template) not in recursive]
    found = _induce(plain, background, program, data, settings, given)
    program_with_recursion = (
        _with_recursion(found, modes, background, program, scorer, given) if recursive else None
    )
    found = program_with_recursion or found
    covered = given | bitsets.union(rule.cover for rule in found)

    # Beside recursive rules, a further clause would change what those cover.
    keeps_the_rest = settings.ungeneralised == "describe" and not program_with_recursion
    if keeps_the_rest:
        descriptions = UngeneralisedClauses([mode for mode in plain if not mode.head], program, scorer)
        found = list(islice(chain(found, descriptions.of_uncovered(covered)), settings.max_rules))
        covered |= bitsets.union(rule.cover for rule in found)
    rules = [_as_rule(rule, scorer) for rule in found]
    missed, alarms = scorer.weigh(data.positives & ~covered, data.negatives & covered)
    if keeps_the_rest and missed and not data.private:
        left = {data.examples[n].goal for n in bitsets.to_indices(data.positives & ~covered)}
        lone = [own for own, merged in zip(positives, examples, strict=False) if marked(merged.goal) in left]
        rules = (rules + as_facts(lone, negatives))[: settings.max_rules]
        missed = max(0, missed - sum(rule.support for rule in rules[len(found) :]))
    return Hypothesis(tuple(rules), float(missed), float(alarms))


def _as_rule(found: ScoredClause, scorer: RuleScorer) -> Rule:
    (head, body), (p, n) = found.clause, scorer.weigh_cover(found.cover)
    return Rule(Clause(unmarked(head), tuple(map(unmarked, body))), float(p), p / (p + n))


def _calls(mode: Mode, program: Program) -> list[Signature]:
    return [] if mode.head else program.reachable(mode.fill(Var("_") for _ in mode.slots))


def _recursive(modes: list[Mode], program: Program) -> set[Signature]:
    """The predicates of the body modes that call what is being learned."""
    targets = {signature(mode.template) for mode in modes if mode.head}
    return {signature(mode.template) for mode in modes if not targets.isdisjoint(_calls(mode, program))}


def _warn_of_undefined(modes: list[Mode], program: Program) -> None:
    known = {*(signature(mode.template) for mode in modes), *program.clauses, *program.private}
    for name, arity in dict.fromkeys(call for mode in modes for call in _calls(mode, program)):
        if (name, arity) not in known and not program.is_built_in((name, arity)):
            warnings.warn(
                f"A background rule calls {name}/{arity}, which has no facts or rules.", stacklevel=4
            )


def _induce(
    modes: list[Mode],
    background: list[Clause],
    program: Program,
    data: Dataset,
    settings: Settings,
    given: int,
) -> list[ScoredClause]:
    """The best rules for the positives outside `given`. Where the modes allow recursion, each rule has it."""
    scorer = RuleScorer(data, settings)
    scorer.remove(given)
    learners = _head_learners(modes, program, scorer)
    if not any(learner.is_too_large for learner in learners):
        return _select(_cover(learners, scorer), scorer)

    def learn_from(window: Dataset) -> list[Clause]:
        own = RuleScorer(window, settings)
        return [rule.clause for rule in _select(_cover(_head_learners(modes, program, own), own), own)]

    return _select(learn_in_windows(learn_from, background, scorer), scorer)


def _with_recursion(
    plain: list[ScoredClause],
    modes: list[Mode],
    background: list[Clause],
    program: Program,
    scorer: RuleScorer,
    given: int,
) -> list[ScoredClause] | None:
    """A recursive program, if one is found that beats the `plain` rules."""
    data = scorer.data
    # A positive with facts of its own is true of those alone.
    known = [] if data.private else [Clause(data.examples[n].goal) for n in data.seeds]
    known += [*background, *(rule.clause for rule in plain)]
    try:
        proposed = _induce(modes, known, Program(known, data.private), data, scorer.settings, given)
        return RecursiveChoice(_recursive(modes, program), background, scorer).choose(plain, proposed, given)
    except ProofError as error:
        warnings.warn(f"The search for recursive rules was given up. {error}", stacklevel=4)
        return None


def _head_learners(modes: list[Mode], program: Program, scorer: RuleScorer) -> list[_HeadLearner]:
    body = [mode for mode in modes if not mode.head]
    recursive = _recursive(modes, program)
    learners = [
        _HeadLearner(mode, body, program, scorer, recursive) for mode in dict.fromkeys(modes) if mode.head
    ]
    if unfit := scorer.positives & ~bitsets.union(learner.head.fitting for learner in learners):
        goal = scorer.data.examples[bitsets.to_indices(unfit)[0]].goal
        raise ValueError(f"The positive example {show(goal)} fits no modeh declaration.")
    return learners


def _cover(learners: list[_HeadLearner], scorer: RuleScorer) -> list[ScoredClause]:
    data, settings = scorer.data, scorer.settings
    found: list[ScoredClause] = []
    # More than max_rules are learned, since the first seeds need not give the best ones.
    most = None if settings.max_rules is None else 3 * settings.max_rules
    seeds, failures, position = data.seeds, 0, 0
    while position < len(seeds) and len(found) != most:
        seed, best = seeds[position], None
        is_contradicted = settings.noise is not None and data.negative_weights[seed] > settings.noise
        if is_contradicted or not scorer.positives >> seed & 1:
            position += 1
            continue
        for learner in learners:
            if learner.head.fitting >> seed & 1:
                best = learner.best_clause(seed, best.score if best else -math.inf) or best
        if best:
            found.append(best)
            scorer.remove(best.cover)
            failures = 0
        else:
            failures += 1
            position += 1 if failures < _PATIENCE else int(1.25 ** (failures - _PATIENCE))
    return found


def _select(found: list[ScoredClause], scorer: RuleScorer) -> list[ScoredClause]:
    """Order the rules by the positives that each adds, and drop those that do no good beside the others."""
    data, settings = scorer.data, scorer.settings
    queue = [(-data.weigh_positives(rule.cover & data.positives), index) for index, rule in enumerate(found)]
    heapq.heapify(queue)
    chosen: list[tuple[ScoredClause, int]] = []  # Each with the examples that no earlier one covers.
    left = data.all
    while queue and len(chosen) != settings.max_rules:
        old, index = heapq.heappop(queue)
        adds = data.weigh_positives(found[index].cover & left & data.positives)
        if adds == -old:
            chosen.append((found[index], found[index].cover & left))
            left &= ~found[index].cover
        elif adds:
            heapq.heappush(queue, (-adds, index))
    kept, later = [], 0
    for rule, first in reversed(chosen):
        p, n = scorer.weigh_cover(first & ~later)
        if scorer.score(p, n) > 0 and scorer.is_confident(p, n):
            kept.append(rule)
            later |= rule.cover
    return kept[::-1]
