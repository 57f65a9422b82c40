"""Vector envs: every real step is counted, and the limits hold."""

import gymnasium as gym
import numpy as np
import pytest
from by_hand import Rail, centre, gist
from corridor import Corridor, walk
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from repair_worlds import blocks, outcomes, stacker
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

import gym_restructure as gr


class Tally:
    """Makes envs, and counts what they do apart from the library's own count."""

    def __init__(self, make_env, interrupt_at=None):
        self.make_env, self.interrupt_at = make_env, interrupt_at
        self.steps = self.resets = self.failures = 0

    def __call__(self):
        tally = self

        class Counting(gym.Wrapper):
            def reset(self, **options):
                tally.resets += 1
                return self.env.reset(**options)

            def step(self, action):
                tally.steps += 1
                if tally.steps == tally.interrupt_at:
                    raise KeyboardInterrupt
                *_, terminated, truncated, info = outcome = self.env.step(action)
                tally.failures += (terminated or truncated) and not info["is_success"]
                return outcome

        return Counting(self.make_env())


def wrapped(mode):
    return lambda makers: gym.vector.VectorWrapper(SyncVectorEnv(makers, autoreset_mode=mode))


KINDS = {
    **{
        mode.name: lambda makers, mode=mode: SyncVectorEnv(makers, autoreset_mode=mode)
        for mode in AutoresetMode
    },
    **{f"wrapped {mode.name}": wrapped(mode) for mode in AutoresetMode},
    "SB3": DummyVecEnv,
    "wrapped SB3": lambda makers: VecMonitor(DummyVecEnv(makers)),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


@every_kind
@pytest.mark.parametrize(("policy", "make_env"), [(walk, Corridor), (centre, lambda: Rail(-1.0))])
def test_it_repairs_and_counts_every_step_and_reset(kind, policy, make_env):
    tally = Tally(make_env)
    result = gr.repair(policy, KINDS[kind]([tally] * 3), budget=4000, seed=0)
    assert (result.status, result.env_steps, result.resets) == ("repaired", tally.steps, tally.resets)
    assert result.failed_episodes == tally.failures
    assert outcomes(result.policy, make_env(), episodes=30).all()
    for episode, succeeded in result.old_episodes if policy is walk else ():
        assert episode.observations[-1] == (4 if succeeded else 1)  # And not the next episode's start.


@every_kind
@pytest.mark.parametrize(
    ("name", "counter", "values"),
    [
        ("budget", "steps", (3, 10, 41, 100)),
        ("max_resets", "resets", (3, 7, 20)),
        ("max_failures", "failures", (3, 5)),
    ],
)
def test_the_limits_hold(kind, name, counter, values):
    for value in values:
        tally = Tally(Corridor)
        result = gr.repair(lambda cell: 1, KINDS[kind]([tally] * 3), seed=0, level=0.999, **{name: value})
        assert getattr(tally, counter) <= value
        assert (result.env_steps, result.resets) == (tally.steps, tally.resets)


def test_limits_below_the_number_of_envs_are_refused_before_any_step():
    tally = Tally(Corridor)
    with pytest.raises(ValueError, match="too low for 3 envs"):
        gr.repair(walk, SyncVectorEnv([tally] * 3), max_failures=2)
    assert tally.resets == 0


def test_a_vector_of_one_gives_what_the_env_alone_does():
    alone = gist(gr.repair(stacker, blocks(), seed=0))
    assert gist(gr.repair(stacker, SyncVectorEnv([blocks]), seed=0)) == alone
    assert {**gist(gr.repair(stacker, DummyVecEnv([blocks]), seed=0)), "resets": alone["resets"]} == alone


@pytest.mark.parametrize("shared_memory", [True, False])
def test_envs_in_other_processes_give_whole_episodes(shared_memory):
    envs = AsyncVectorEnv([Corridor] * 2, shared_memory=shared_memory)
    try:
        result = gr.repair(walk, envs, seed=0)
    finally:
        envs.close()
    assert outcomes(result.policy, Corridor()).all()
    assert (result.status, result.after.rate) == ("repaired", 1)


def test_a_native_vector_env():
    def balance(observation):
        return int(observation @ [0.05, 0.3, 3, 1] > 0)

    envs = gym.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point", max_episode_steps=20)
    result = gr.repair(balance, envs, success=lambda episode: len(episode) == 20, seed=0)
    assert (result.status, result.return_before.mean) == ("nothing broken", 20)


@pytest.mark.parametrize("kind", ["NEXT_STEP", "wrapped SB3"])
@pytest.mark.parametrize("step", [12, 21, 40])
def test_an_interrupted_run_goes_on_from_its_checkpoint(kind, step, tmp_path):
    path, tally = tmp_path / "session.zip", Tally(blocks, interrupt_at=step)
    features = blocks().unwrapped.description
    with pytest.raises(KeyboardInterrupt) as caught:
        gr.repair(stacker, KINDS[kind]([tally] * 3), features=features, seed=0, checkpoint=path)
    session = gr.load(path, stacker)
    assert gist(session.result()) == gist(caught.value.result)
    assert step <= session.steps < step + 3  # How many of the envs had stepped is unknown.
    assert gr.resume(session, blocks()).status == "repaired"


@pytest.mark.parametrize(
    "wrap",
    [
        VecNormalize,
        lambda envs: VecFrameStack(envs, 2),
        lambda envs: VecMonitor(VecFrameStack(VecNormalize(envs), 2)),
    ],
)
def test_a_model_in_its_own_vec_env_acts_as_in_training_on_true_rewards(wrap):
    envs = wrap(DummyVecEnv([Rail] * 2))
    model = PPO("MlpPolicy", envs, n_steps=16, batch_size=32, n_epochs=1, seed=0).learn(32)
    statistics = model.get_vec_normalize_env()
    count = statistics and statistics.obs_rms.count
    result = gr.repair(model, envs, budget=60, seed=0)
    assert count == (statistics and statistics.obs_rms.count)

    episode = result.old_episodes[0][0]
    if statistics is not None:
        statistics.training = False
    envs.seed(episode.seed)
    observations = envs.reset()
    for action in episode.actions:
        actions = model.predict(observations, deterministic=True)[0]
        assert np.allclose(actions[0], action, atol=1e-5)
        observations = envs.step(actions)[0]
    assert episode.rewards == pytest.approx([-np.abs(each).max() for each in episode.observations[1:]])


def test_statistics_that_the_policy_lacks_are_refused():
    with pytest.raises(ValueError, match="Pass the env beneath it"):
        gr.repair(centre, VecNormalize(DummyVecEnv([Rail])))


def test_a_vector_goes_on_under_a_higher_budget(tmp_path):
    envs = gym.vector.SyncVectorEnv([blocks] * 3)
    assert gr.repair(stacker, envs, 200, seed=0, checkpoint=tmp_path / "session").status != "repaired"
    session = gr.load(tmp_path / "session", stacker)
    session.extend(5000)
    result = gr.resume(session, envs, checkpoint=tmp_path / "session")
    assert result.status == "repaired"
    assert gr.load(tmp_path / "session", stacker).result().after == result.after
