"""Rewards for reaching what is new."""
