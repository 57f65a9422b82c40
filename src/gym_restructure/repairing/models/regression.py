"""Sparse polynomial regression. Few terms extrapolate far better than many, and physics needs few."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from gym_restructure.repairing import constants
from gym_restructure.repairing.models.threshold_rules import Floats

Monomial = tuple[int, ...]
"""The inputs to multiply, by index. The empty one is the constant."""


class Polynomial:
    """Fits each target by forward selection of monomials, for as long as they lower the error on `held_out`.

    Inputs from `switches` on are 0 or 1, at most one at a time: a one-hot action.
    A target may be NaN where it is unknown.
    """

    def __init__(self, inputs: Floats, targets: Floats, held_out: NDArray[np.bool_], switches: int) -> None:
        margin = 0.3 * np.ptp(inputs, axis=0)
        self._low, self._high = inputs.min(axis=0) - margin, inputs.max(axis=0) + margin
        candidates = _candidates(switches, inputs.shape[1])
        basis = self._basis(inputs, candidates).T
        cost = np.array([1 + 0.05 * len(monomial) for monomial in candidates])
        weights = np.zeros((len(candidates), targets.shape[1]))
        for column, target in enumerate(targets.T):
            known = ~np.isnan(target)
            if known.any():
                terms, fitted = _fit(basis[known], target[known], held_out[known], cost)
                weights[terms, column] = fitted
        used = np.flatnonzero(weights.any(axis=1))
        self._monomials, self._weights = [candidates[index] for index in used], weights[used]

    @property
    def size(self) -> int:
        return len(self._monomials)

    def depends(self, target: int, inputs: range) -> bool:
        """Whether a target's polynomial has any of these inputs in it."""
        used = zip(self._monomials, self._weights[:, target], strict=True)
        return any(
            abs(weight) > 1e-9 and any(index in inputs for index in monomial) for monomial, weight in used
        )

    def __call__(self, inputs: Floats) -> Floats:
        return self._basis(inputs, self._monomials).T @ self._weights

    def _basis(self, inputs: Floats, monomials: list[Monomial]) -> Floats:
        # Far from the data only the linear terms are believed.
        tamed = np.ascontiguousarray(inputs.clip(self._low, self._high).T)
        products: dict[Monomial, Floats] = {(): np.ones(len(inputs))}

        def product(monomial: Monomial) -> Floats:
            if monomial not in products:
                products[monomial] = product(monomial[:-1]) * tamed[monomial[-1]]
            return products[monomial]

        basis = np.empty((len(monomials), len(inputs)))
        for row, monomial in zip(basis, monomials, strict=True):
            row[:] = inputs[:, monomial[0]] if len(monomial) == 1 else product(monomial)
        return basis


def _candidates(switches: int, width: int) -> list[Monomial]:
    def up_to(degree: int) -> list[Monomial]:
        powers = (
            itertools.combinations_with_replacement(range(switches), each) for each in range(degree + 1)
        )
        return list(itertools.chain.from_iterable(powers))

    def degree_within(count: float) -> int:
        return max(
            degree
            for degree in range(constants.MAX_DEGREE + 1)
            if degree < 2 or math.comb(switches + degree, degree) <= count
        )

    switched = up_to(min(2, degree_within(constants.MAX_MONOMIALS / 2 / max(width - switches, 1))))
    return up_to(degree_within(constants.MAX_MONOMIALS)) + [
        (*base, switch) for switch in range(switches, width) for base in switched
    ]


def _fit(
    basis: Floats, target: Floats, held_out: NDArray[np.bool_], cost: Floats
) -> tuple[list[int], Floats]:
    """Walls and gusts are exceptions to the law: fit a second time without the rows that it misses by far."""
    usable = np.ones(len(target), dtype=bool)
    for _ in range(2):
        terms = _select(basis[usable], target[usable], held_out[usable], cost)
        weights = np.linalg.lstsq(basis[usable][:, terms], target[usable], rcond=None)[0]
        errors = np.abs(target - basis[:, terms] @ weights)
        usable = errors <= max(
            6 * np.median(errors), np.quantile(errors, 0.85), constants.PRECISION * target.std()
        )
        if usable.all():
            break
    return terms, weights.astype(float)


def _select(basis: Floats, target: Floats, held_out: NDArray[np.bool_], cost: Floats) -> list[int]:
    """Orthogonal least squares: add the term that explains most of what is left, and keep the best prefix."""
    train, test = basis[~held_out], basis[held_out]
    left, test_left = target[~held_out].copy(), target[held_out].copy()
    sizes = np.einsum("ij,ij->j", train, train)
    remaining = sizes.copy()
    directions, test_directions = np.empty((0, len(train))), np.empty((0, len(test)))
    terms: list[int] = []
    best_error, best_count = np.inf, 1
    while len(terms) < min(constants.MAX_TERMS, len(train) // 3 + 1, best_count + 6):
        gains = np.where(
            remaining > 1e-7 * sizes + 1e-12, (left @ train) ** 2 / np.maximum(remaining, 1e-12), -1
        )
        term = int((gains / cost).argmax()) if terms else 0
        if gains[term] < 0:
            break
        overlap = directions @ train[:, term]
        direction, test_direction = (
            train[:, term] - overlap @ directions,
            test[:, term] - overlap @ test_directions,
        )
        length = np.linalg.norm(direction)
        directions = np.vstack([directions, direction / length])
        test_directions = np.vstack([test_directions, test_direction / length])
        remaining -= (directions[-1] @ train) ** 2
        amount = directions[-1] @ left
        left -= amount * directions[-1]
        test_left -= amount * test_directions[-1]
        terms.append(term)
        error = np.abs(test_left).mean() if len(test) else np.abs(left).mean()
        if error < 0.97 * best_error:
            best_error, best_count = error, len(terms)
        if error <= constants.PRECISION * target.std():
            break
    return terms[:best_count]
