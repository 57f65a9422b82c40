"""The exported module and the ONNX model act as the repaired policy does."""

import ast
import inspect
import runpy
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from any_fix import (
    ACTIONS,
    OBSERVATIONS,
    Case,
    Controller,
    Script,
    assert_same,
    cases,
    examples,
    forbid,
    network,
)
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from repair_worlds import Plane, blocks, lake, stacker, zigzag
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import gym_restructure as gr
from gym_restructure.core.preprocessing import TimeFeature
from gym_restructure.core.situations import Describer
from gym_restructure.core.trained import LiveModel
from gym_restructure.fixes import NO_FIX, NewPolicy, PatchedPolicy, Table
from gym_restructure.fixes.limits import Limits
from gym_restructure.fixes.rules import digest
from gym_restructure.tabular import LSRule, ProfitSharingRule, QRule, TabularAgent


def exported(policy, folder):
    path = policy.export(folder / "fix.py")
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 10))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", None) or node.names[0].name
            assert origin.partition(".")[0] in {"numpy", *sys.stdlib_module_names}
    return runpy.run_path(str(path))["Repaired"]


def play(repaired, case):
    repaired.reset()
    return np.array([repaired(*step) for step in zip(case.observations, case.masks, strict=True)])


def play_onnx(case, folder):
    session = onnxruntime.InferenceSession(case.policy.export(folder / "policy.onnx"))
    inputs, actions = {each.name: each.shape for each in session.get_inputs()}, []
    feed = {"memory": np.zeros((1, inputs["memory"][1]))} if "memory" in inputs else {}
    for observation, mask in zip(case.observations, case.masks, strict=True):
        parts = (
            {f".{key}": part for key, part in observation.items()}
            if isinstance(observation, dict)
            else {"": observation}
        )
        feed |= {f"observation{key}": np.array([part]) for key, part in parts.items()}
        feed |= {} if mask is None else {"action_masks": mask[None]}
        action, *memory = session.run(None, feed)
        assert action.dtype == case.policy.action_space.dtype
        feed |= zip(["memory"], memory, strict=False)
        actions.append(action[0])
    return np.array(actions)


def episode(policy, steps=30, masks=None):
    policy.observation_space.seed(1)
    observations = [policy.observation_space.sample() for _ in range(steps)]
    return Case(policy, policy.old_policy, observations, masks or [None] * steps, None, ("", ""))


@examples(100)
@given(case=cases())
def test_the_module_acts_as_the_policy(tmp_path_factory, case):
    expected, repaired = case.play(), exported(case.policy, tmp_path_factory.mktemp("fix"))
    wanted = list(inspect.signature(repaired).parameters)[1:]
    code = {name: case.code.get(name) or Controller(*case.names) for name in wanted}
    policy = repaired(case.old, **code)
    assert_same(play(policy, case), expected)
    assert_same(play(policy, case), expected)


@examples(80)
@given(case=cases(code=False))
def test_the_onnx_model_acts_as_the_policy(tmp_path_factory, case):
    assert_same(play_onnx(case, tmp_path_factory.mktemp("fix")), case.play())


def _trained(algorithm, observations, actions, wrap=lambda env: env, **options):
    space = OBSERVATIONS[observations] if isinstance(observations, str) else observations
    space.seed(0)
    env = wrap(DummyVecEnv([partial(Script, space, ACTIONS[actions], [space.sample() for _ in range(20)])]))
    env.reset()
    for _ in range(10):
        env.step(np.array([ACTIONS[actions].sample()]))
    kind = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    small = {"buffer_size": 10} if algorithm in (DQN, QRDQN, SAC, TD3) else {}
    model = algorithm(kind, env, policy_kwargs={"net_arch": [8, 8], **options}, seed=0, device="cpu", **small)
    for weights in model.policy.parameters():
        weights.data.normal_(0, 0.8 if weights.ndim > 1 else 0.1)
    return model, space


IMAGE_LIKE = spaces.Box(-1, 1, (2, 3))
TWO_BOXES = spaces.Dict(b=spaces.Box(-1, 1, (2,)), a=spaces.Box(0, 5, (1,)))
NETWORKS = {
    "normalised": (PPO, "box", "box", partial(VecNormalize, clip_obs=1.5)),
    "stacked": (SAC, IMAGE_LIKE, "box", lambda env: VecFrameStack(VecNormalize(env), 3)),
    "stacked dict": (
        TD3,
        TWO_BOXES,
        "box",
        lambda env: VecNormalize(VecFrameStack(env, 2), norm_obs_keys=["a"]),
    ),
    "dqn": (DQN, "dict", "discrete"),
    "quantiles": (QRDQN, "box", "discrete"),
    "maskable": (MaskablePPO, "dict", "multi"),
    "maskable flags": (MaskablePPO, "box", "binary"),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_exported_with_what_prepared_its_observations(name, tmp_path):
    activation = getattr(torch.nn, ["ELU", "SiLU", "LeakyReLU", "Tanh"][len(name) % 4])
    model, space = _trained(*NETWORKS[name], activation_fn=activation)
    describer, masks = Describer(space, model.action_space), None
    if "maskable" in name:
        size = 5 if name == "maskable" else 4
        masks = [np.arange(size) != step % size for step in range(30)]
    case = episode(PatchedPolicy(model, NO_FIX, describer), masks=masks)
    expected = case.play()
    assert len(np.unique(expected, axis=0)) > 1
    assert_same(play_onnx(case, tmp_path), expected)

    # As a new policy, the network goes into the module.
    def idle(observation):
        return np.zeros(model.action_space.shape, int)

    handed_over = PatchedPolicy(idle, NewPolicy(model, model.action_space), describer)
    assert_same(play(exported(handed_over, tmp_path)(idle), case), expected)


def test_a_time_feature_counts_in_the_memory(tmp_path):
    live = LiveModel(network("box", "box"))
    live.preprocessing = [TimeFeature(40)]
    live.observation_space = live.preprocessing[0].space_before(live.observation_space)
    case = episode(PatchedPolicy(live, NO_FIX, Describer(live.observation_space, live.action_space)))
    assert_same(play_onnx(case, tmp_path), case.play())


def test_the_module_normalises_for_a_model_that_has_its_statistics(tmp_path):
    model, space = _trained(*NETWORKS["normalised"])
    case = episode(PatchedPolicy(model, NO_FIX, Describer(space, model.action_space)))
    assert_same(play(exported(case.policy, tmp_path)(model), case), case.play())


@pytest.mark.parametrize(
    "rule", [QRule(epsilon=0.5), LSRule(), ProfitSharingRule()], ids=lambda rule: type(rule).__name__
)
@pytest.mark.parametrize("masked", [False, True])
def test_a_trained_table_is_exported(rule, masked, tmp_path):
    env = lake(["SFF", "FHF", "FFG"])
    agent = TabularAgent(rule, env, seed=0).learn(1_500, compiled=False)
    masks = [np.arange(4) != step % 4 for step in range(60)] if masked else None
    policy = PatchedPolicy(agent.copy(), NewPolicy(agent, env.action_space), Describer.for_env(env))
    case = episode(policy, 60, masks)
    expected = case.play()
    assert len(set(expected)) > 1
    assert_same(play(exported(policy, tmp_path)(lambda observation: 0), case), expected)
    assert_same(play_onnx(case, tmp_path), expected)


def test_onnx_finds_the_states_of_a_table_that_it_has_not_seen(tmp_path):
    model, space = _trained(DQN, "grid", "discrete")
    table = Table({digest(np.array([row, 3]).tobytes()): row for row in range(3)})
    policy = PatchedPolicy(model, table, Describer(space, model.action_space), [(np.array([0, 0]), None)])
    case = Case(policy, model, [np.array([row, 3]) for row in range(3)], [None] * 3, None, ("", ""))
    assert play_onnx(case, tmp_path).tolist() == [0, 1, 2]


RELATIONAL = [
    "instead(S,putdown(X)) :- stack(X,_,S), on(X,_,S).",
    "instead(S,stack(X,Y)) :- clear(X,S), clear(Y,S), X \\= Y, \\+ on(X,_,S).",
    "instead(S,putdown(X)) :- on(X,Y,S), (ontable(Y,S), Y = a ; on(Y,b,S)), not((clear(Z,S), on(Z,c,S))).",
    "instead(S,A) :- pick(A,S). pick(putdown(X),S) :- high(X,S), !. "
    "pick(stack(a,b),_). high(X,S) :- on(X,Y,S), on(Y,_,S).",
    "instead(S,putdown(Y)) :- putdown(X,S), on(Y,X,S). "
    "instead(S,putdown(X)) :- stack(_,X,S), \\+ ontable(X,S).",
    "weight(a,1). weight(b,2.5). "
    "instead(S,putdown(X)) :- on(X,_,S), weight(X,W), H is W / 2, max(H,0) > 0.6.",
]


@pytest.mark.parametrize("text", RELATIONAL)
def test_relational_rules_run_without_a_prover(text, tmp_path):
    env = blocks()
    policy = PatchedPolicy.from_prolog(text, stacker, env)
    observations, masks = zip(
        *((env.reset(seed=seed)[0], env.unwrapped.action_masks()) for seed in range(60)), strict=True
    )
    for some in (masks, [None] * 60):
        case = Case(policy, stacker, observations, some, None, ("", ""))
        expected = case.play()
        assert_same(play(exported(policy, tmp_path)(stacker), case), expected)
    assert any(action != stacker(seen) for seen, action in zip(observations, expected, strict=True))


@st.composite
def relational_bodies(draw, calls):
    """Goals about X and Y, which have values already, and Z, which has none at first."""
    block = st.sampled_from(["X", "Y", "Z", "_", "a"])
    known = st.sampled_from(["X", "Y", "b"])
    goal = st.one_of(
        st.builds("on({},{},S)".format, block, block),
        st.builds("stack({},{},S)".format, block, block),
        st.builds("{}({},S)".format, st.sampled_from(["clear", "ontable", "putdown", *calls]), block),
        st.builds("{} {} {}".format, known, st.sampled_from(["=", "\\=", "==", "\\=="]), known),
    )
    closed = goal.map(lambda text: text.replace("Z", "_"))
    compound = st.one_of(
        st.builds("\\+ ({}, {})".format, goal, goal), st.builds("({} ; {})".format, closed, closed)
    )
    return ", ".join(draw(st.lists(st.one_of(goal, compound, st.just("!")), min_size=1, max_size=3)))


@examples(60)
@given(helpers=st.tuples(*[relational_bodies([])] * 2), bodies=st.tuples(*[relational_bodies(["good"])] * 2))
def test_generated_relational_rules_act_as_under_the_prover(tmp_path_factory, helpers, bodies):
    text = f"""
        good(X,S) :- on(X,Y,S), {helpers[0]}.
        good(X,S) :- clear(X,S), ontable(Y,S), {helpers[1]}.
        instead(S,stack(X,Y)) :- clear(X,S), clear(Y,S), {bodies[0]}.
        instead(S,putdown(X)) :- on(X,Y,S), {bodies[1]}."""
    policy = PatchedPolicy.from_prolog(text, stacker, env := blocks())
    case = Case(policy, stacker, [env.reset(seed=seed)[0] for seed in range(15)], [None] * 15, None, ("", ""))
    assert_same(play(exported(policy, tmp_path_factory.mktemp("fix"))(stacker), case), case.play())


def _sides(observation):
    return [("left" if observation[0] < 0 else "right",), ("height", float(observation[1]))]


def test_a_users_description_is_passed_in_and_its_background_is_written_out(tmp_path):
    description = gr.Description(_sides, "", background="low(S) :- height(H,S), H < 0.")
    policy = PatchedPolicy.from_prolog(
        "instead(S,3) :- left(S), low(S), old_action(S,2).", zigzag, Plane(), description
    )
    repaired = exported(policy, tmp_path)
    with pytest.raises(TypeError, match="features"):
        repaired(zigzag)
    points = np.float32([[-0.2, -0.5], [-0.5, -0.2], [0.5, -0.5], [-0.5, 0.5]])
    assert list(map(repaired(zigzag, description), points)) == [3, 0, 2, 0]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("above(X,Y,S) :- on(X,Y,S). above(X,Y,S) :- on(X,Z,S), above(Z,Y,S).", "above/3 is recursive"),
        ("above(X,Y,S) :- on(X,Y,S), member(Y,[a,b]).", "member/2 is built into Prolog"),
        ("above(X,Y,S) :- (on(X,Y,S) -> true ; fail).", "->/2 is built into Prolog"),
    ],
)
def test_rules_that_need_prolog_are_refused(text, reason, tmp_path):
    policy = PatchedPolicy.from_prolog(f"instead(S,putdown(X)) :- above(X,a,S). {text}", stacker, blocks())
    with pytest.raises(ValueError, match=f"need Prolog.*{reason}"):
        policy.export(tmp_path / "fix.py")
    assert not list(tmp_path.iterdir())


def test_a_users_text_stays_text(tmp_path):
    hostile = 'a"""\n\rraise SystemExit #\\ {0} \u2028, é\'\x00'
    features = lambda observation: {hostile: observation[0], "label": hostile * int(observation[1] > 0)}  # noqa: E731
    name = gr.ilp.show(hostile)
    text = (
        f"instead(S,3) :- {name}(S,None), None > 0, label(S,{name}), import(S). import(_) :- {name}. {name}."
    )
    policy = PatchedPolicy.from_prolog(text, zigzag, Plane(), features)
    points = np.float32([[0.5, 0.9], [-0.5, 0.9], [0.5, -0.9]])
    assert list(map(exported(policy, tmp_path)(zigzag, features), points)) == [3, 0, 2]


def test_the_module_runs_where_the_package_cannot_be_imported(tmp_path):
    PatchedPolicy.from_prolog(RELATIONAL[0], stacker, blocks()).export(tmp_path / "fix.py")
    program = (
        "import sys; sys.modules.update(gym_restructure=None, gymnasium=None, torch=None); import fix;"
        "print(fix.Repaired(lambda observation: 2)([1, 4, 4, 4]))"
    )
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "0\n", run.stderr


def test_a_once_repaired_policy_is_not_repaired_twice(tmp_path):
    env, text = gym.make("Pendulum-v1"), "instead(S,action(U)) :- old_action_0(S,A), U is A + 0.25."
    once = PatchedPolicy.from_prolog(text, lambda observation: [0.0], env)
    repaired = exported(PatchedPolicy.from_prolog(text, once, env), tmp_path)
    assert [repaired(old)(np.zeros(3))[0] for old in (once, once.old_policy)] == [0.5, 0.5]


def test_onnx_refuses_what_it_cannot_hold(tmp_path):
    model, env = network("box", "discrete"), Script(OBSERVATIONS["box"], ACTIONS["discrete"])
    rules = partial(PatchedPolicy.from_prolog, env=env)
    recurrent = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs={"lstm_hidden_size": 2}, device="cpu")
    refused = {
        "zigzag is not one of SB3's stock MLPs": rules("instead(S,1).", zigzag),
        "RecurrentPPO is not one": rules("instead(S,1).", recurrent),
        "your features function": rules(
            "instead(S,1) :- x(S,V), V > 0.", model, features=lambda obs: {"x": obs[0]}
        ),
        "do more than compare": rules("instead(S,1) :- obs_0(S,V), sin(V) > 0.", model),
        "your forbid function": PatchedPolicy(model, NO_FIX, Describer.for_env(env), limits=Limits(forbid)),
        "too many states": PatchedPolicy(model, Table({1: 1}), Describer.for_env(env)),
    }
    for reason, policy in refused.items():
        with pytest.raises(ValueError, match=reason):
            policy.export(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_an_export_replaces_an_earlier_one_and_no_other_file(tmp_path):
    policy = PatchedPolicy(network("box", "box"), NO_FIX, Describer(OBSERVATIONS["box"], ACTIONS["box"]))
    for name in ("fix.py", "policy.onnx"):
        assert policy.export(tmp_path / name) == policy.export(tmp_path / name)
        (tmp_path / name).write_text("my own work")
        with pytest.raises(FileExistsError, match="not an exported repair"):
            policy.export(tmp_path / name)
        assert (tmp_path / name).read_text() == "my own work"
    with pytest.raises(ValueError, match=r"ends in \.py or \.onnx"):
        policy.export(tmp_path / "fix.zip")
