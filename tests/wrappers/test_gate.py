import copy
import itertools
import pickle
import sys
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from hazards import (
    ABOVE,
    ON_TO_ON,
    Counter,
    Guess,
    always,
    builder,
    changed_blocks,
    never,
    outcomes_by_start,
    rollout,
    zero,
)

import gym_restructure as gr
from gym_restructure.core.policies import Actor
from gym_restructure.failure import routing
from gym_restructure.tabular import PAPER_PROFIT_SHARING, QRule, TabularAgent
from gym_restructure.wrappers import PreconditionGateWrapper as Gate
from gym_restructure.wrappers import gate

FOUR = spaces.Discrete(4)
A_ON_B = {"state": [1, 4, 4, 4]}


def is_odd(observation):
    return observation % 2 == 1


def test_the_old_policy_acts_wherever_the_predicate_does_not_hold():
    env = Gate(Guess(FOUR, action_space=spaces.Discrete(3, start=-1), steps=40), lambda _: -1, is_odd)
    observation, _ = env.reset(seed=0)
    for _ in range(40):
        expected = ("new", 1, [True] * 3) if is_odd(observation) else ("old", -1, [True, False, False])
        mask = env.action_masks().tolist()
        observation, _, _, _, info = env.step(np.array(1))
        assert (info["controller"], info["executed_action"], mask) == expected
        assert env.unwrapped.received[-1] is info["executed_action"]
    assert env.real_steps == 40


def test_the_envs_own_mask_holds_where_the_agent_acts():
    env = Gate(changed_blocks(), builder, always)
    env.reset(options=A_ON_B)
    assert (env.action_masks() == env.unwrapped.action_masks()).all()


@pytest.mark.parametrize(
    ("space", "action", "mask"),
    [
        (spaces.MultiDiscrete([2, 3], start=[0, 5]), np.array([1, 6]), [0, 1, 0, 1, 0]),
        (spaces.MultiBinary(2), np.array([1, 0]), [0, 1, 1, 0]),
        (spaces.Box(-1, 1, (2,)), np.array([0.5, -0.5]), None),
        (spaces.Dict(gear=FOUR, pedal=spaces.Box(0, 1)), {"gear": 2, "pedal": np.ones(1, np.float32)}, None),
    ],
)
def test_any_action_space(space, action, mask):
    seen = spaces.Dict(words=spaces.Text(2), list=spaces.Sequence(FOUR), pair=spaces.Tuple([FOUR, FOUR]))
    env = Gate(Guess(seen, action_space=space, steps=2), lambda _: action, never)
    env.reset(seed=0)
    assert env.has_wrapper_attr("action_masks") == (mask is not None)
    assert mask is None or env.action_masks().tolist() == mask
    executed = env.step(space.sample())[4]["executed_action"]
    assert space.contains(executed)
    np.testing.assert_equal([executed, env.unwrapped.received[0]], [action, action])


def test_changing_an_executed_action_does_not_change_the_remembered_one():
    env = Gate(Guess(spaces.Discrete(1), action_space=spaces.Box(-1, 1), steps=3), lambda _: [0.5], never)
    env.reset()
    env.step(None)[4]["executed_action"][:] = 0
    env.unwrapped.received[0][:] = 0
    assert env.step(None)[4]["executed_action"] == 0.5


@pytest.mark.parametrize("action", [1.5, -1, 16, None])
def test_a_bad_action_is_refused_even_where_it_would_be_replaced(action):
    env = Gate(changed_blocks(), builder, never)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="expected an integer from 0 to 15"):
        env.step(action)


def counting():
    steps = itertools.count()
    return lambda observation: next(steps) // 50 % 2


def drawing():
    rng = np.random.default_rng(0)
    return lambda observation: int(rng.random() < 0.05)


def predicting():
    policy = counting()
    return SimpleNamespace(predict=lambda observation: (policy(observation), None))


@pytest.mark.parametrize("make_policy", [counting, drawing, predicting])
def test_an_old_policy_with_hidden_state_or_chance_plays_as_it_does_alone(make_policy):
    def change_midway(observation):
        if behind.left == 590:
            gated.set_failure(never)
        return 0

    alone, behind, deployed = (Guess(FOUR, steps=600) for _ in range(3))
    rollout(alone, Actor(make_policy(), alone.action_space), seed=0)
    gated = Gate(behind, make_policy(), never)
    rollout(gated, change_midway, seed=0)
    rollout(deployed, Actor(gr.GatedPolicy(make_policy(), zero, never, env=alone), FOUR), seed=0)
    assert behind.received == deployed.received == alone.received
    assert not gated.is_tabulable


def test_the_compiled_loop_does_not_freeze_a_random_old_policy():
    rng, asked = np.random.default_rng(0), []
    gated = Gate(gym.make("FrozenLake-v1"), lambda state: asked.append(state) or rng.integers(4), never)
    with pytest.raises(ValueError, match="cannot be compiled"):
        TabularAgent(QRule(), gated, seed=0).learn(100, compiled=True)
    TabularAgent(QRule(), gated, seed=0).learn(1000)
    assert len(asked) >= 1000


@pytest.mark.parametrize("old", [zero, TabularAgent(QRule(), Guess(spaces.Discrete(1)))])
def test_a_predicate_that_changes_late_acts_at_once(old):
    failing = set()
    env = Gate(Guess(spaces.Discrete(1), steps=1000), old, failing.__contains__)
    rollout(env, zero, seed=0)
    failing.add(0)
    assert {info["controller"] for info in rollout(env, zero, seed=0)[2]} == {"new"}


def test_an_old_policy_that_changes_late_acts_at_once():
    action = [0]
    env = Gate(Guess(FOUR, steps=1000), lambda _: action[0], "fail(S) :- old_action(S,1).")
    rollout(env, zero, seed=0)
    action[0] = 1
    assert {info["controller"] for info in rollout(env, zero, seed=0)[2]} == {"new"}


@pytest.mark.parametrize("compiled", [False, True])
def test_an_old_policy_that_is_trained_further_is_asked_again(compiled):
    def lake():
        return gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)

    old = TabularAgent(QRule(epsilon=0.5), lake(), seed=0)
    new = TabularAgent(QRule(), Gate(lake(), old, "fail(S) :- false."), seed=0)
    assert new.learn(episodes=3, compiled=compiled).last_episodes.returns.sum() == 0
    old.learn(episodes=100)
    assert new.learn(episodes=3, compiled=compiled).last_episodes.returns.sum() == 3


def test_a_recurrent_old_policy_starts_afresh_over_autoreset():
    old = SimpleNamespace(predict=lambda observation, state: (int(state is None), 1))
    env = Gate(gym.wrappers.Autoreset(Guess(FOUR, steps=2)), old, never)
    env.reset(seed=0)
    for _ in range(8):
        env.step(0)
    assert env.unwrapped.received == [1, 0] * 3


def test_rules_are_applied_once_in_a_state_and_the_memory_is_bounded(monkeypatch):
    described = []
    env = Gate(
        Guess(FOUR, steps=500), zero, "fail(S) :- x(S,9).", features=lambda o: described.append(o) or {"x": o}
    )
    rollout(env, zero, seed=0)
    assert len(described) < 10
    monkeypatch.setattr(routing, "MAX_REMEMBERED_NUMBERS", 1000)
    env = Gate(Guess(spaces.Box(0, 1, (9,)), steps=2000), zero, "fail(S) :- false.")
    rollout(env, zero, seed=0)
    assert 0 < len(env.router._remembered) <= 100


def test_a_maskable_old_policy_is_asked_again_when_the_mask_changes():
    class FirstLegal:
        def predict(self, observation, action_masks=None):
            return np.argmax(action_masks), None

    inner = Guess(spaces.Discrete(1), steps=4)
    inner.action_masks = lambda: np.array([inner.left % 2 == 0, True])
    rollout(Gate(inner, FirstLegal(), never), zero, seed=0)
    assert inner.received == [0, 1, 0, 1]


def test_a_recurrent_old_policy_sees_every_step_and_starts_each_episode_afresh():
    env = Gate(Guess(FOUR, steps=9), Counter(), is_odd)
    for seed in (0, 1):
        for step, info in enumerate(rollout(env, zero, seed)[2]):
            assert info["executed_action"] == (step % 2 if info["controller"] == "old" else 0)
    assert not env.is_tabulable


def test_skipping_shows_the_agent_only_its_own_states_and_counts_real_steps():
    plain, skipping = (Gate(Guess(FOUR, steps=30), zero, is_odd, skip_trusted=skip) for skip in (False, True))
    for seed in range(5):
        states, rewards, _ = rollout(plain, lambda _: 1, seed)
        shown, sums, infos = rollout(skipping, lambda _: 1, seed)
        assert shown[1:-1] == list(filter(is_odd, states[1:-1]))
        assert sum(sums) == sum(rewards)
        assert sum(info["real_steps"] for info in infos) == 30
        assert [info["controller"] == "new" for info in infos] == list(map(is_odd, shown[:-1]))
    assert skipping.unwrapped.received == plain.unwrapped.received
    assert skipping.real_steps == 150


def test_skipping_in_an_env_that_never_ends_is_an_error(monkeypatch):
    monkeypatch.setattr(gate, "MAX_EPISODE_STEPS", 100)
    with pytest.raises(ValueError, match="time limit"):
        rollout(Gate(Guess(FOUR, steps=-1), zero, never, skip_trusted=True), zero, seed=0)


def test_nan_is_not_silently_trusted():
    inner = Guess(spaces.Box(0, 1))
    inner.observation_space.sample = lambda: np.array([np.nan], np.float32)
    with pytest.raises(ValueError, match="NaN"):
        Gate(inner, zero, lambda observation: observation[0] > 0.5).reset()


@pytest.mark.parametrize("skip_trusted", [False, True])
def test_it_passes_gymnasiums_checker(skip_trusted):
    env = Gate(gym.make("BlocksWorld-v0"), builder, ON_TO_ON, skip_trusted=skip_trusted)
    with pytest.warns(UserWarning, match="different from the unwrapped") as caught:
        check_env(env, skip_render_check=True)
    assert len(caught) == 1


def test_copies_go_on_mid_episode_in_their_own_env():
    env = Gate(changed_blocks(), builder, always)
    env.reset(options=A_ON_B)
    for other in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert not other.action_masks()[6]
        other.step(0)
        assert other.action_masks()[6]
    assert not env.action_masks()[6]


def test_paths_and_text_survive_a_json_spec(tmp_path):
    old = TabularAgent(QRule(), gym.make("BlocksWorld-v0"), seed=0).learn(2000, compiled=False)
    old.save(tmp_path / "old.zip")
    failure = gr.FailurePredicate.from_prolog(ON_TO_ON, old, changed_blocks())
    failure.save(tmp_path / "failure.zip")
    (tmp_path / "edited.pl").write_bytes(f"\ufeff% Édité\r\n\r\n  {ON_TO_ON}  \r\n".encode())
    expected = [
        rollout(Gate(changed_blocks(), old, failure, skip_trusted=True), zero, seed)[:2] for seed in range(9)
    ]
    for source in (ON_TO_ON, tmp_path / "failure.zip", str(tmp_path / "edited.pl")):
        spec = Gate(changed_blocks(), tmp_path / "old.zip", source, skip_trusted=True).spec
        rebuilt = gym.make(EnvSpec.from_json(spec.to_json()))
        assert [rollout(rebuilt, zero, seed)[:2] for seed in range(9)] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, never), "3 is not a policy"),
        ((builder, True), "failure=True is not allowed"),
        ((builder, lambda _: None), "gave None"),
        ((builder, lambda observation: observation > 0), "expected True or False"),
        ((lambda _: 99, never), "Invalid action 99"),
        (("missing.zip", never), "no policy file missing.zip"),
        ((builder, "missing.pl"), "missing.pl"),
        ((builder, "fails(S) :- clear(a,S)."), "do not define fail"),
        ((builder, "fail(S) :- claer(a,S)."), "claer/2.*clear/2"),
        ((builder, "fail(S) :- clear(a)."), "clear/1.*clear/2"),
        ((builder, "\nfail(S) :- clear(a,S"), "Line 2"),
        ((builder, "fail(s) :- clear(a,s)."), r"In fail\(s\), argument 1"),
        ((builder, "fail(S) :- clear(a,s)."), "argument 2 must be the situation"),
        ((builder, r"fail(S) :- \+ on(S,_,_)."), "argument 3 must be the situation"),
        ((builder, ""), "do not define fail"),
        ((builder, "fail(S) :- shell(ls)."), "not allowed"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((OSError, TypeError, ValueError), match=message):
        Gate(changed_blocks(), *arguments).reset(seed=0)


def test_a_rule_file_may_have_any_name_which_an_error_gives(tmp_path):
    path = tmp_path / "rules"
    path.write_text(ON_TO_ON)
    assert gr.GatedPolicy(builder, zero, path, env=changed_blocks()).failure.clauses == [ON_TO_ON]
    path.write_text("\nfail(S) :- clear(a,S")
    with pytest.raises(ValueError, match="rules: Line 2"):
        Gate(changed_blocks(), builder, path)


def test_other_spaces_are_refused_at_once():
    with pytest.raises(ValueError, match="policy's observation_space"):
        Gate(changed_blocks(5), TabularAgent(QRule(), changed_blocks(4)), never)
    with pytest.raises(ValueError, match="failure predicate's observation_space"):
        Gate(
            changed_blocks(5), builder, gr.FailurePredicate.from_prolog(ON_TO_ON, builder, changed_blocks(4))
        )


def test_a_step_before_a_reset_is_an_error():
    with pytest.raises(gym.error.ResetNeeded):
        Gate(Guess(FOUR), zero, never).step(0)


def test_set_failure_acts_from_the_next_step():
    env = Gate(changed_blocks(), builder, never)
    env.reset(options=A_ON_B)
    env.set_failure("fail(S) :- on(a,b,S).")
    assert env.step(0)[4]["controller"] == "new"


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_starts_a_recurrent_policy_afresh(mode):
    envs = gym.vector.SyncVectorEnv(
        [lambda: Gate(Guess(FOUR, steps=3), Counter(), never)], autoreset_mode=mode
    )
    envs.reset(seed=0)
    while len(received := envs.envs[0].unwrapped.received) < 9:
        if envs.step([0])[2][0] and mode == AutoresetMode.DISABLED:
            envs.reset()
    assert received == [0, 1, 0] * 3


def test_recursive_rules_work_in_a_spawned_worker(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    failure = gr.FailurePredicate.from_prolog(ABOVE + "fail(S) :- above(a,c,S).", builder, changed_blocks())
    assert failure(np.array([1, 2, 4, 4]))
    envs = gym.vector.AsyncVectorEnv([partial(Gate, changed_blocks(), builder, failure)], context="spawn")
    for state, controller in (([1, 2, 4, 4], "new"), ([1, 4, 4, 4], "old")):
        envs.reset(options={"state": state})
        assert envs.step([5])[4]["controller"][0] == controller
    envs.close()


@pytest.mark.parametrize("skip_trusted", [False, True])
def test_the_papers_method_restores_the_goal_rate(skip_trusted):
    env = changed_blocks()
    failure = gr.learn_failure(builder, env, seed=0)
    gated = Gate(env, builder, failure, skip_trusted=skip_trusted)
    new = TabularAgent(PAPER_PROFIT_SHARING, gated, seed=0).learn(8000, compiled=False)
    policy = gr.GatedPolicy(builder, new, failure)
    before = outcomes_by_start(lambda observation, _: builder(observation), env)
    after = outcomes_by_start(
        lambda o, mask: policy.predict(o, deterministic=True, action_masks=mask)[0], env
    )
    assert np.mean(list(before.values())) < 0.8
    assert np.mean(list(after.values())) >= 0.95
    assert all(after[start] for start in before if before[start])


class Counting:
    def reset(self):
        self.steps = 0

    def __call__(self, observation):
        self.steps += 1
        return self.steps % 4


def test_a_controller_starts_afresh_in_each_episode_of_each_gate():
    controller = Counting()
    gates = [Gate(Guess(spaces.Discrete(1), action_space=FOUR, steps=9), controller, never) for _ in range(2)]
    for _ in range(2):
        for each in gates:
            each.reset()
        assert [each.step(0)[4]["executed_action"] for _ in range(3) for each in gates] == [1, 1, 2, 2, 3, 3]


class Reconfigured(gym.Env):
    """Takes on its new space only at the next reset, as highway-env does."""

    observation_space, action_space = spaces.Box(-np.arange(1, 31.0), 99, dtype=float), FOUR

    def reset(self, seed=None, options=None):
        self.observation_space = spaces.Box(0, 1, (2,))
        return np.zeros(2, np.float32), {}


def test_spaces_that_change_at_the_next_reset():
    def made_for(space):
        return SimpleNamespace(observation_space=space, predict=lambda observation: (1, None))

    env = Gate(Reconfigured(), made_for(spaces.Box(0, 1, (2,))), never)
    env.reset()
    assert env.action_masks().tolist() == [False, True, False, False]
    with pytest.raises(ValueError) as error:
        Gate(Reconfigured(), made_for(Reconfigured.observation_space), never).reset()
    assert str(error.value) == (
        "The policy's observation_space is Box(-30..-1, 99, (30,), float64), "
        "but the env's is Box(0, 1, (2,), float32)."
    )
