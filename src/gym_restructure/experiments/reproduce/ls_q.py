"""A second import path for the tuned learner of the giant swing."""

from gym_restructure.papers.ls_q import TUNED_Q

__all__ = ["TUNED_Q"]
