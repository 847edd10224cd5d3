"""What a setting permits, declared on its field: `Annotated[Count, Trait.CHANGEABLE]`."""

from enum import Enum, auto


class Trait(Enum):
    """`Settings.names_with` finds the fields that have one. Subclasses' fields inherit them."""

    CHANGEABLE = auto()
    """A resumed run may have another value. The other settings define the run."""
    ARCHITECTURE = auto()
    """The weights depend on it, so a run keeps the value of its `trained_agent`."""
    INCIDENTAL = auto()
    """Two runs that differ only in such settings are the same experiment."""
    TASK = auto()
    """It defines the evaluation's task: once it changes, earlier scores no longer compare."""
    NOT_TUNABLE = auto()
    """A search space cannot vary it."""
    BEFORE_PRESET = auto()
    """It is resolved before the preset, since finding the environment's family needs it."""
    INPUT_PATH = auto()
    """It names files that a new run reads, which travel with a job to another machine."""
    NEEDS_SDE = auto()
    """It has no effect without `use_sde`."""
