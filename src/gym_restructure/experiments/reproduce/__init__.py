"""A second import path for the public names of `gym_restructure.papers`."""
