"""Inductive logic programming in the manner of Progol: rules from examples and background knowledge."""

from gym_restructure.ilp.examples import Example, Readings
from gym_restructure.ilp.export import write_aleph, write_progol
from gym_restructure.ilp.hypothesis import Hypothesis, Rule
from gym_restructure.ilp.learner import learn
from gym_restructure.ilp.modes import NUMBER, Mode, Slot, parse_modes
from gym_restructure.ilp.problem import Problem, read_problem
from gym_restructure.ilp.settings import Settings
from gym_restructure.prolog.parser import parse_clauses, parse_term
from gym_restructure.prolog.terms import NIL, Clause, Struct, Term, Var, show
from gym_restructure.prolog.theory import Theory

__all__ = [
    "NIL",
    "NUMBER",
    "Clause",
    "Example",
    "Hypothesis",
    "Mode",
    "Problem",
    "Readings",
    "Rule",
    "Settings",
    "Slot",
    "Struct",
    "Term",
    "Theory",
    "Var",
    "learn",
    "parse_clauses",
    "parse_modes",
    "parse_term",
    "read_problem",
    "show",
    "write_aleph",
    "write_progol",
]
