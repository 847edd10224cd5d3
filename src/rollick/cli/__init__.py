"""The `rollick` command. It imports nothing heavy until it has work to do."""
