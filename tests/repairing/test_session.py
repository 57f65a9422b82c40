"""Episodes run by hand: ask and tell, cuts, refusals and overridden actions."""

import numpy as np
import pytest
from by_hand import WORLDS, Rail, begin, centre, gist, reopen, run, work
from corridor import Corridor, walk
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from repair_worlds import Counted, Unseeded, blocks, outcomes

import gym_restructure as gr


def corridor_session(policy=walk, budget=2000, **options):
    env = Corridor()
    return gr.RepairSession(policy, env.observation_space, env.action_space, budget, seed=0, **options), env


@pytest.mark.parametrize("world", ["exploring", "corrections", "twin"])
def test_a_robot_that_takes_no_seed_is_repaired_from_arrays(world):
    session, env = begin(world)
    env = Counted(Unseeded(env))
    result = work(session, env)
    assert (result.status, result.replays, result.env_steps) == ("repaired", False, env.steps)
    assert outcomes(result.policy, WORLDS[world][1](), episodes=30).all()


def test_a_request_stays_the_same_until_it_is_answered_once():
    session, env = corridor_session()
    request = session.ask()
    assert session.ask() is request
    assert str(request) == "Measuring the old policy (at most 2,000 steps)"
    episode = run(request, env)
    session.tell(episode)
    for again in (lambda: session.tell(episode), lambda: session.refuse(request), lambda: request.policy(0)):
        with pytest.raises(ValueError, match=r"ask\(\)"):
            again()


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (([0, 1], [0], [0.0]), "expected an Episode"),
        (gr.Episode([0], [0], [0.0]), "one observation more"),
        (gr.Episode([0, 1], [0], [0.0, 0.0]), "2 rewards for 1 actions"),
        (gr.Episode([0, 1], [0]), "no rewards"),
        (gr.Episode([0, 1], [0], [np.nan]), "NaN or infinity in its reward at step 0"),
        (gr.Episode([0, 9], [0], [0.0]), "observation 9 at step 1"),
        (gr.Episode([0, 1], [0.5], [0.0]), "action 0.5 at step 0"),
        (gr.Episode([[0, 0], [1, 1]], [0], [0.0]), r"shape \(2,\)"),
        (gr.Episode([0, 1, 2], [0, 0], [0, 0], terminated=np.array([False, True])), "last step's alone"),
    ],
)
def test_a_malformed_episode_is_named_and_costs_nothing(episode, message):
    session, _ = corridor_session()
    request = session.ask()
    with pytest.raises((TypeError, ValueError), match=message):
        session.tell(episode)
    assert (session.ask(), session.steps) == (request, 0)


def test_trying_the_policy_out_first_does_not_count_against_it():
    session, env = corridor_session()
    while request := session.ask():
        if "Exploring" not in request.purpose:
            request.policy(1)
        session.tell(run(request, env))
    assert gist(session.result()) == gist(work(*corridor_session()))


def test_requests_may_be_answered_in_any_order():
    session, env = begin("exploring", 4000)
    env = Counted(env)
    while requests := session.ask_many(4):
        for request in reversed(requests):
            session.tell(run(request, env), request)
    result = session.result()
    assert (result.status, result.env_steps) == ("repaired", env.steps)
    assert outcomes(result.policy, blocks()).all()


@pytest.mark.parametrize("cheat", ["refuse", "no step", "cut", "help"])
@pytest.mark.parametrize("proposers", [[], None])
def test_hiding_every_failure_earns_no_verdict(cheat, proposers):
    """No action gets past the pit, so no policy succeeds from more than three starts in four."""

    class Chasm(Corridor):
        def step(self, action):
            return (0, 0.0, True, False, {"is_success": False}) if self.cell == 0 else super().step(action)

    session, _ = corridor_session(proposers=proposers, budget=600)
    env = Chasm(pit=None)
    while request := session.ask():
        episode = run(request, env)
        if episode.info.get("is_success", True):
            session.tell(episode)
        elif cheat == "refuse":
            session.refuse()
        elif cheat == "help":
            other = 1 - episode.actions[0]
            session.tell(gr.Episode([0, 4], [other], [1.0], terminated=True, info={"is_success": True}))
        else:
            steps = int(cheat == "cut")
            session.tell(
                gr.Episode(episode.observations[: steps + 1], episode.actions[:steps], [0.0] * steps)
            )
    result = session.result()
    assert result.status not in ("repaired", "nothing broken")
    if cheat in ("cut", "help") and not result.policy.fix:
        assert result.before.rate < 0.9
    assert cheat != "help" or "were not the policy's" in result.notes[0]


def test_truncated_at_max_steps_is_a_cut_and_not_a_survival():
    session, _ = corridor_session(budget=3, success=lambda episode: not episode.terminated)
    session.ask()
    session.tell(gr.Episode([2] * 4, [0] * 3, [0.0] * 3, truncated=True))
    assert session.result().before.episodes == 0


@pytest.mark.parametrize("answer", ["refuse", "no step"])
@pytest.mark.parametrize("world", WORLDS)
def test_a_user_who_runs_nothing_is_not_asked_for_ever(world, answer):
    session, env = begin(world)
    for _ in range(25):
        request = session.ask()
        session.refuse() if answer == "refuse" else session.tell(run(request, env, most=0))
    assert session.ask() is None
    assert (session.result().status, session.result().notes[0]) == (
        "inconclusive",
        "Too many requests in a row were refused.",
    )


def test_refusing_to_explore_leaves_the_other_searches_their_turn():
    session, env = corridor_session()
    while request := session.ask():
        session.refuse() if "Exploring" in request.purpose else session.tell(run(request, env))
    assert session.result().status == "repaired"


def test_a_refused_fix_is_not_handed_over():
    session, env = begin("corrections")
    while request := session.ask():
        session.refuse() if request.purpose == "Verifying a fix" else session.tell(run(request, env))
    result = session.result()
    assert result.status != "repaired"
    assert not outcomes(result.policy, env, episodes=10).all()


def test_a_discarded_episode_costs_its_steps_and_is_asked_for_again():
    session, env = begin("exploring")
    env, discards = Counted(env), 0
    while request := session.ask():
        session.discard(len(run(request, env, most=1)))
        assert session.ask() is request
        session.tell(run(request, env))
        discards += 1
    result = session.result()
    assert (result.status, result.env_steps, result.resets) == ("repaired", env.steps, 2 * discards)


def test_one_refusal_to_look_at_starts_stands_for_all():
    session, env = begin("model", 330)
    looks = 0
    while request := session.ask():
        looks += request.purpose == "Looking at a start"
        session.refuse() if request.purpose == "Looking at a start" else session.tell(
            run(request, env, seeded=True)
        )
    assert (looks, session.steps) == (1, 330)


def test_a_budget_too_small_for_the_goal_still_shows_the_gain():
    result = gr.repair(centre, Rail(-1.0), 200, env_before=Rail(), free_budget=2000, jobs=1, seed=0)
    assert (result.status, result.explanations) == ("improved", ["Reverse the sign of action[1]."])


def test_an_episode_that_the_fix_left_alone_is_a_success_of_the_old_policy():
    result = gr.repair(walk, Corridor(), seed=0)
    starts = [episode.observations[0] for episode, _ in result.old_episodes]
    assert result.before.successes == sum(start > 1 for start in starts) > 0
    assert result.before.episodes == len(starts)


MOVES = ["whole"] * 4 + ["refuse", "cut", "override", "discard", "peek"]


@pytest.mark.parametrize("world", ["exploring", "corrections", "model", "twin"])
@settings(max_examples=3, phases=[Phase.generate])
@given(
    moves=st.lists(st.sampled_from(MOVES), min_size=3, max_size=12),
    width=st.sampled_from([1, 1, 3]),
    seeded=st.booleans(),
)
def test_any_treatment_ends_within_the_budget_and_reopens_as_it_was(
    world, tmp_path_factory, moves, width, seeded
):
    budget = 300
    session, env = begin(world, budget, free_budget=3000)
    env, turn = Counted(env), 0
    env.action_space.seed(0)
    while requests := session.ask_many(width):
        move, request = moves[turn % len(moves)], requests[turn % len(requests)]
        turn += 1
        assert turn < 2000
        if move in ("refuse", "peek"):
            if move == "peek":
                request.policy(env.reset(seed=turn)[0])
            session.refuse(request)
        elif move == "discard":
            session.discard(len(run(request, env, most=2)), request)
        else:
            override = (lambda *_: env.action_space.sample()) if move == "override" else None
            session.tell(run(request, env, 2 if move == "cut" else None, override, seeded), request)
    assert session.result().env_steps == env.steps <= budget
    session.save(path := tmp_path_factory.mktemp("session") / "session.zip")
    assert gist(reopen(world, path).result()) == gist(session.result())


@pytest.mark.parametrize("world", WORLDS)
def test_a_refused_fix_is_not_asked_for_again(world):
    (session, env), refused = begin(world), []
    while request := session.ask():
        fix = session._dispatcher.find(request).play.fix
        assert fix not in refused
        if request.purpose == "Trying a fix" and len(refused) < 3:
            refused.append(fix)
            session.refuse()
        else:
            session.tell(run(request, env))
    assert refused
