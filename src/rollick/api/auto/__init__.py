"""`auto`: look at the task, race a few candidates, and keep the best policy as an ordinary run.

`functions` starts and resumes it. It has no learning of its own: each candidate is a timed run.
"""
