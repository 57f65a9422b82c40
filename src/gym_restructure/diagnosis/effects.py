"""Changes that no knob expresses: steps that do nothing, go elsewhere, end the episode or pay differently."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.conditions import Condition, Situation, learn_condition, without_actions
from gym_restructure.diagnosis.steps import RealSteps

Flags = NDArray[np.bool_]
Kind = Literal["blocked", "acts_as", "leads_to", "ends", "goes_on", "reward", "reward_offset"]

_MAX_OF_A_KIND = 3
_LEAST_FOR_CHANCE = 4
"""An effect that does not always happen must be seen this often."""


@dataclass(frozen=True)
class Effect:
    """Something that now happens to a step, in place of what the old env does.

    Attributes:
        kind: The step is "blocked", so that nothing moves; "acts_as" the action `value`; "leads_to" the
            observation `value`; "ends" the episode; "goes_on" where it used to end; pays the "reward"
            `value`; or pays a "reward_offset" of `value` more.
        condition: Where, or None for everywhere.
        chance: How often it happens there.
        reward: What such a step pays, if that is always the same and not the old env's.
        usual_reward: What it pays in the median.
        info: Flags of success that such a step gives.
        is_final: Whether a step that moves otherwise also ends the episode.
        support: The number of steps that showed it.
    """

    kind: Kind
    value: Any = None
    condition: Condition | None = None
    chance: float = 1.0
    reward: float | None = None
    usual_reward: float = 0.0
    info: dict[str, Any] = field(default_factory=dict)
    is_final: bool = False
    support: int = 0

    @property
    def moves(self) -> bool:
        return self.kind in ("blocked", "acts_as", "leads_to")

    def __str__(self) -> str:
        what = {
            "blocked": "a step does nothing",
            "acts_as": f"a step acts as action {self.value}",
            "leads_to": f"a step leads to the observation {self.value}",
            "ends": "the episode ends",
            "goes_on": "the episode no longer ends",
            "reward": "the reward is {:.4g}",
            "reward_offset": "the reward changes by {:+.4g}",
        }[self.kind]
        what = what.format(self.value) if self.kind.startswith("reward") else what
        what += " and ends the episode" * self.is_final
        if self.reward is not None:
            what += f", with a reward of {self.reward:.4g},"
        if self.condition is None:
            where = "at every step" if self.chance == 1 else "anywhere"
        elif self.condition.on_arrival:
            where = f"{'if it would arrive' if self.moves else 'on arriving'} where {self.condition}"
        else:
            where = f"when {self.condition}"
        often = "" if self.chance == 1 else f", {self.chance:.0%} of the time"
        return f"{what[0].upper()}{what[1:]} {where}{often}"


class Evidence(NamedTuple):
    """How each logged step compares with what the simulator makes of it.

    Attributes:
        moved_right: The next observation is one that the simulator can give.
        moved_wrong: It is not. With neither flag, there is no telling.
        stayed: The observation did not change.
        arrivals: The observation that the simulator expects next.
        as_action: For other actions, the steps whose next observation they would have given.
        ends, goes_on: The simulator is sure that the episode ends, or that it does not.
        reward_errors, reward_noise: The reward less the simulator's, and how large that may be by chance.
    """

    moved_right: Flags
    moved_wrong: Flags
    stayed: Flags
    arrivals: list[Any]
    as_action: dict[int, Flags]
    ends: Flags
    goes_on: Flags
    reward_errors: Floats
    reward_noise: Floats


class EffectLearner:
    """Explains mispredicted steps by effects, each under a condition that the ILP learns.

    Attributes:
        wrong: The steps whose move, ending or reward the simulator gets wrong.
        left: Those that the effects learned still get wrong.
    """

    def __init__(self, steps: RealSteps, evidence: Evidence, describer: Describer, is_exact: bool) -> None:
        self._steps, self._evidence, self._is_exact = steps, evidence, is_exact
        self._describers = describer, without_actions(describer)
        self._wrong_move = evidence.moved_wrong.copy()
        self._wrong_end = np.where(steps.terminated, evidence.goes_on, evidence.ends) & evidence.moved_right
        self._wrong_pay = (np.abs(evidence.reward_errors) > evidence.reward_noise) & evidence.moved_right
        self._spoiled = np.zeros(len(steps), dtype=bool)
        self.wrong = self.left

    @property
    def left(self) -> Flags:
        return self._wrong_move | self._wrong_end | self._wrong_pay | self._spoiled

    def learn(self) -> list[Effect]:
        moves = self._if_complete(self._moves(), self._wrong_move)
        return [*moves, *self._endings(), *self._if_complete(self._rewards(), self._wrong_pay)]

    def _if_complete(self, learning: Iterator[Effect], wrong: Flags) -> list[Effect]:
        """Rules that allow for noise or chance fit part of any scatter, so they must explain nearly all."""
        before = wrong.copy()
        effects = list(learning)
        is_loose = not self._is_exact or any(effect.chance < 1 for effect in effects)
        if is_loose and wrong.sum() > before.sum() / 5:
            wrong[:] = before
            return []
        return effects

    def is_complete(self, effects: list[Effect]) -> bool:
        """Whether the effects that were learned explain every step, with no help from chance."""
        return not self.left.any() and all(effect.chance == 1 for effect in effects)

    def _moves(self) -> Iterator[Effect]:
        evidence, steps = self._evidence, self._steps
        options: list[tuple[Kind, Any, Flags]] = [("blocked", None, evidence.stayed)]
        options += [("acts_as", action, fits) for action, fits in evidence.as_action.items()]
        if self._is_exact:
            places = Counter(steps.after[row].tobytes() for row in np.flatnonzero(self._wrong_move))
            for place, _ in places.most_common(_MAX_OF_A_KIND):
                fits = (steps.after == np.frombuffer(place)).all(axis=1)
                options.append(("leads_to", steps.next_observations[fits.argmax()], fits))
        for _ in range(2 * _MAX_OF_A_KIND):
            if not options or not self._wrong_move.any():
                return
            best = int(np.argmax([(fits & self._wrong_move).sum() for _, _, fits in options]))
            kind, value, fits = options.pop(best)
            against = ~fits & (evidence.moved_right | evidence.moved_wrong)
            if found := self._effect(kind, value, fits & self._wrong_move, against, evidence.arrivals):
                self._wrong_move &= ~found[1]
                yield found[0]

    def _endings(self) -> Iterator[Effect]:
        evidence, ended = self._evidence, self._steps.terminated
        for kind, shown, against in (
            ("ends", ended, ~ended & evidence.goes_on),
            ("goes_on", ~ended, ended & evidence.ends),
        ):
            shown, against = shown & self._wrong_end, against & evidence.moved_right
            if found := self._effect(kind, None, shown, against, self._steps.next_observations):  # type: ignore[arg-type]
                self._wrong_end &= ~found[1]
                self._wrong_pay &= ~found[1] | (found[0].reward is None)
                yield found[0]

    def _rewards(self) -> Iterator[Effect]:
        evidence, steps = self._evidence, self._steps
        for _ in range(_MAX_OF_A_KIND):
            wrong = np.flatnonzero(self._wrong_pay)[:: max(self._wrong_pay.sum() // 50, 1)]
            options: list[tuple[Any, float, Flags]] = [
                (kind, float(amounts[row]), np.abs(amounts - amounts[row]) <= evidence.reward_noise)
                for kind, amounts in (("reward", steps.rewards), ("reward_offset", evidence.reward_errors))
                for row in wrong
            ]
            if not options:
                return
            kind, value, fits = max(options, key=lambda option: (option[2] & self._wrong_pay).sum())
            shown = fits & self._wrong_pay
            value = float(np.median((steps.rewards if kind == "reward" else evidence.reward_errors)[shown]))
            # Where every step pays something else, one amount that happens to recur is no rule.
            if shown.sum() < self._wrong_pay.sum() / _MAX_OF_A_KIND:
                return
            found = self._effect(kind, value, shown, ~fits & evidence.moved_right, steps.next_observations)
            if not found:
                return
            self._wrong_pay &= ~found[1]
            yield found[0]

    def _effect(
        self, kind: Kind, value: Any, shown: Flags, against: Flags, arrivals: list[Any]
    ) -> tuple[Effect, Flags] | None:
        """Learn where an effect happens, from the steps that show it and those that speak against it."""
        steps = self._steps
        # With noise and contacts, a few odd steps are to be expected. An ending is never noise.
        least = (
            1 if self._is_exact or kind in ("ends", "goes_on") else max(_LEAST_FOR_CHANCE, len(steps) // 50)
        )
        if shown.sum() < least:
            return None
        views: list[list[Situation]] = [
            list(zip(steps.observations, steps.actions, strict=True)),
            [(arrival, ()) for arrival in arrivals],
        ]
        telling = np.flatnonzero(shown | against)
        options: list[tuple[float, Condition | None, Flags]] = []
        if not against.any() or shown.sum() >= _LEAST_FOR_CHANCE:
            options.append(
                (_description_length(None, shown | against, shown, against), None, shown | against)
            )
        for purity in (1.0, 0.6, 0.15) if against.any() else ():
            for describer, view in list(zip(self._describers, views, strict=True))[::-1]:
                positives, negatives = (
                    [view[row] for row in np.flatnonzero(side)] for side in (shown, against)
                )
                if condition := learn_condition(describer, positives, negatives, purity=purity):
                    holds = np.zeros(len(steps), dtype=bool)
                    holds[telling] = [condition(*view[row]) for row in telling]
                    if not (holds & against).any() or (holds & shown).sum() >= _LEAST_FOR_CHANCE:
                        options.append(
                            (_description_length(condition, holds, shown, against), condition, holds)
                        )
            if shown.sum() < _LEAST_FOR_CHANCE or any(
                np.array_equal(each[2], shown) and each[1] and each[1].length < 8 for each in options
            ):
                break
        if not options:
            return None
        _, condition, holds = min(options, key=lambda option: option[0])
        covered = holds & shown
        if least > 1 and condition is not None and 2 * condition.length > covered.sum():
            return None
        rows = np.flatnonzero(covered)
        chance = float(covered.sum() / holds.sum())
        if chance < 1 and kind.startswith("reward") and not self._is_exact:
            if chance < 0.9:
                return None
            chance, self._spoiled = 1.0, self._spoiled | (holds & against)
        rewards = steps.rewards[rows]
        is_new = (np.abs(self._evidence.reward_errors) > self._evidence.reward_noise)[rows].any()
        is_fixed = (
            is_new and not kind.startswith("reward") and np.ptp(rewards) <= 1e-6 * np.abs(rewards).max()
        )
        reward = float(rewards[0]) if is_fixed else None
        flags = {key: each for key, each in steps.info(rows[0]).items() if key in ("is_success", "success")}
        ended = bool(steps.terminated[rows].all())
        usual, is_final = float(np.nan_to_num(np.median(rewards))), ended and kind in ("blocked", "leads_to")
        effect = Effect(
            kind, value, condition, chance, reward, usual, flags if ended else {}, is_final, len(rows)
        )
        return effect, covered


def _description_length(condition: Condition | None, holds: Flags, shown: Flags, against: Flags) -> float:
    """The nats needed to state the rules, and then which steps showed the effect (Rissanen's principle)."""
    length = 2.0 * (condition.length if condition else 0)
    hits, misses = int((holds & shown).sum()), int((holds & against).sum())
    length += sum(count * np.log((hits + misses) / count) for count in (hits, misses) if count)
    return length + (misses > 0) * 3.0 + int((shown & ~holds).sum()) * (np.log(len(holds)) + 2)


def time_limit(steps: RealSteps, old: int | None) -> int | None:
    """The real env's time limit, if the episodes show that it is not `old`."""
    longest = max(map(len, steps.episodes))
    timed_out = [len(episode) for episode in steps.episodes if episode.truncated and not episode.terminated]
    if old is None or longest == old or set(timed_out) != {longest}:
        return None
    # One short episode may have been stopped by hand.
    return longest if longest > old or len(timed_out) > 1 else None
