"""Learners that train on a replay."""
