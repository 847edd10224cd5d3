"""The learners. An agent never sees an environment, a logger or a file."""
