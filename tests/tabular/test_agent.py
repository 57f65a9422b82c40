import copy
import pickle
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from tabular_helpers import Corridor, OneState, assert_same_agent

from gym_restructure.io.archive import write_archive
from gym_restructure.tabular import LSRule, MeanProfitSharingRule, ProfitSharingRule, QRule, TabularAgent
from gym_restructure.wrappers import PreconditionGateWrapper

RULES = [
    QRule(epsilon=1, epsilon_decay=0.01),
    LSRule(),
    ProfitSharingRule(forgetting=0.9),
    MeanProfitSharingRule(),
]
SAVED = Path(__file__).parent.parent / "data" / "tabular-agent-v1.zip"


def blocks(**kwargs):
    return gym.make("BlocksWorld-v0", **kwargs)


def test_predict_keeps_to_the_actions_that_were_legal_and_changes_nothing():
    env = blocks()
    agent = TabularAgent(QRule(), env, seed=0).learn(5000)
    twin = TabularAgent(QRule(), blocks(), seed=0).learn(5000)
    for seed in range(200):
        observation, info = env.reset(seed=seed)
        for deterministic in (True, False):
            assert info["action_mask"][agent.predict(observation, deterministic=deterministic)[0]]
    np.testing.assert_equal(agent.learn(100).to_archive().arrays, twin.learn(100).to_archive().arrays)


def test_predict_obeys_masks_singly_and_in_batches():
    agent = TabularAgent(QRule(), Corridor(spaces.Discrete(5), action_space=spaces.Discrete(3)), 0).learn(500)
    assert agent.predict(0, deterministic=True) == (2, None)
    masks = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 1]], bool)
    assert agent.predict(np.array([0, 1, 4]), deterministic=True, action_masks=masks)[0].tolist() == [1, 2, 1]
    assert agent.n_states == 3


@pytest.mark.parametrize("rule", [ProfitSharingRule(), MeanProfitSharingRule(), QRule()])
def test_behind_a_gate_only_the_executed_action_is_credited(rule):
    class Unmasked(PreconditionGateWrapper):
        def action_masks(self):
            return np.ones(2, bool)

    agent = TabularAgent(rule, Unmasked(Corridor(), lambda _: 1, lambda _: False), seed=0).learn(300)
    visits = [agent.visits(cell).tolist() for cell in range(3)]
    assert visits == [[0, 100 if isinstance(rule, QRule) else 0]] * 3


def test_the_tables_can_be_read():
    agent = (
        TabularAgent(LSRule(gamma=0.5, epsilon=0), OneState(truncated=True))
        .configure(learning_rate=1)
        .learn(3)
    )
    assert (agent.values(0), agent.visits(0), agent.counts(0).tolist()) == (1.75, 3, [[4, 1]])
    assert agent.preferences(0) == 4 / 5
    agent = TabularAgent(ProfitSharingRule(forgetting=0.5), OneState(terminated=True)).learn(2)
    assert (agent.values(0), agent.visits(0)) == (pytest.approx(1.525), 2)


def test_setting_epsilon_restarts_its_schedule():
    agent = TabularAgent(QRule(epsilon=1, epsilon_decay=0.25), OneState(terminated=True)).learn(episodes=3)
    assert agent.configure(gamma=0.5).epsilon == 0.25
    assert agent.configure(epsilon=0.75).learn(episodes=1).epsilon == 0.5


def test_a_table_holds_only_what_it_has_met():
    agent = TabularAgent(QRule(), blocks(n_blocks=26), seed=0).learn(300)
    assert agent.n_states <= 304
    assert len(agent.to_archive().arrays["value"]) < 50 * agent.n_states


@settings(max_examples=20)
@given(st.sampled_from(RULES), st.integers(0, 200), st.sampled_from(["file", "pickle", "copy"]))
def test_training_resumes_exactly(tmp_path_factory, rule, pause, how):
    whole = TabularAgent(rule, blocks(), seed=1).learn(300)
    first = TabularAgent(rule, blocks(), seed=1).learn(pause)
    path = tmp_path_factory.mktemp("agent") / "agent"
    first.save(path)
    second = {
        "file": TabularAgent.load(path),
        "pickle": pickle.loads(pickle.dumps(first)),
        "copy": first.copy(),
    }[how]
    second.set_env(copy.deepcopy(first.env), force_reset=False)
    for agent in (first, second):
        assert_same_agent(agent.learn(300 - pause, resume=True), whole)


def test_a_file_of_the_first_version_opens():
    agent = TabularAgent.load(SAVED, gym.make("FrozenLake-v1", is_slippery=False))
    assert agent.num_timesteps == 5000
    assert agent.configure(epsilon=0).learn(episodes=1).last_episodes.lengths == [6]


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_table_is_refused_or_stays_within_its_bounds(tmp_path_factory, data):
    archive = TabularAgent(ProfitSharingRule(), blocks(n_blocks=3), seed=0).learn(45).to_archive()
    name = data.draw(st.sampled_from(sorted(archive.arrays)))
    values = archive.arrays[name]
    if data.draw(st.booleans()) and len(values):
        values[data.draw(st.integers(0, len(values) - 1))] = data.draw(st.integers(-3, 40))
    else:
        archive.arrays[name] = data.draw(
            st.sampled_from([values[1:], values * np.nan, values[None], values.astype(str)])
        )
    path = tmp_path_factory.mktemp("damaged") / "agent.zip"
    write_archive(path, archive)
    try:
        agent = TabularAgent.load(path, blocks(n_blocks=3))
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        # Stepping checks the bounds that compiled code would overrun.
        assert agent.learn(60, compiled=False).num_timesteps == 105


def test_truncated_and_pickled_files_are_refused(tmp_path):
    (tmp_path / "cut.zip").write_bytes(SAVED.read_bytes()[:-200])
    (tmp_path / "pickled.zip").write_bytes(SAVED.read_bytes())
    with zipfile.ZipFile(tmp_path / "pickled.zip", "a") as zipped, zipped.open("more.npy", "w") as member:
        np.save(member, np.array([{}]), allow_pickle=True)
    for name in ("cut.zip", "pickled.zip"):
        with pytest.raises(ValueError, match="damaged"):
            TabularAgent.load(tmp_path / name)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: TabularAgent(QRule(), gym.make("CartPole-v1")), "DiscretizeObservation"),
        (lambda: TabularAgent(QRule(), gym.make("Pendulum-v1")), "needs a Discrete"),
        (lambda: TabularAgent(QRule(), (spaces.Text(3), spaces.Discrete(2))), "cannot be indexed"),
        (lambda: TabularAgent(QRule(), (spaces.Discrete(2), spaces.Discrete(10**12))), "the limit"),
        (lambda: TabularAgent(QRule(gamma=1.5), Corridor()), "gamma=1.5"),
        (lambda: TabularAgent(QRule(epsilon=float("nan")), Corridor()), "epsilon=nan"),
        (lambda: TabularAgent(ProfitSharingRule(initial_value=0), Corridor()), "initial_value=0"),
        (lambda: TabularAgent(QRule(), Corridor(), seed=-1), "seed=-1"),
        (lambda: TabularAgent(QRule(), Corridor()).configure(alpha=1), "no setting 'alpha'"),
        (lambda: TabularAgent(QRule(), Corridor()).learn(), "how long"),
        (lambda: TabularAgent(QRule(), Corridor()).learn(-1), "steps=-1"),
        (lambda: TabularAgent(QRule(), Corridor()).copy().learn(1), "set_env"),
        (lambda: TabularAgent(QRule(), blocks()).set_env(blocks(n_blocks=5)), r"\[5 5 5 5\]"),
        (lambda: TabularAgent(QRule(), Corridor()).predict(4), "4 is not in Discrete"),
        (lambda: TabularAgent(QRule(), Corridor()).predict(float("nan")), "nan is not in Discrete"),
        (lambda: TabularAgent(QRule(), blocks()).predict(np.zeros(5, int)), "does not fit"),
        (lambda: TabularAgent(QRule(), Corridor()).predict(0, action_masks=[0, 0]), "at least one"),
        (lambda: TabularAgent(QRule(), OneState(reward=float("nan"))).learn(1), "reward nan"),
        (lambda: TabularAgent(QRule(), OneState()).learn(episodes=1), "without ending"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
