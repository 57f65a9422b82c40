import pytest

from gym_restructure.experiments.references import References

SOURCE = """
def act(observation): return 1
def make(gain=1): return act
def forgets(): pass
class Controller:
    def __call__(self, observation): return 1
controller = Controller()
"""


@pytest.mark.parametrize("name", ["act", "make", "Controller", "controller"])
def test_a_policy_or_its_factory_is_named(tmp_path, name):
    (tmp_path / "mine.py").write_text(SOURCE)
    assert References(tmp_path).policy(f"mine.py:{name}")(0) == 1


def test_a_factory_that_gives_no_policy_is_named(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    with pytest.raises(ValueError, match=r"mine.py:forgets\(\) gave None"):
        References(tmp_path).policy("mine.py:forgets")
