"""Stable-Baselines3's files, read without running the code in them."""
