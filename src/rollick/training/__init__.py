"""The one loop and the one collector, with evaluation, callbacks and pretraining."""
