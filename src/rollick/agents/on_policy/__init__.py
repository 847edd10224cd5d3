"""Learners that train on the rollout that they have just collected."""
