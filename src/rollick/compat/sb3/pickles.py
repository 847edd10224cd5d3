"""A pickle as plain data. Nothing that it names is imported or called."""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np

_KNOWN = re.compile(
    r"""numpy\.(ndarray | dtype | random\.[\w.]+)
    | numpy\._?core\.(multiarray\.(_reconstruct|scalar) | numeric\._frombuffer)
    | collections\.OrderedDict | builtins\.set
    | gym(nasium)?\.spaces\.\w+\.(Box|Discrete|MultiDiscrete|MultiBinary|Dict|Tuple)
    | gym\.utils\.seeding\.[\w.]+
    | torch\.(device | nn\.modules\.activation\.\w+ | optim\.\w+\.\w+)
    | (stable_baselines3|sb3_contrib)\.[\w.]+""",
    re.VERBOSE,
)
_MOST_OPERATIONS = 200_000


class Record:
    """Stands for an object: the `name` of what would have made it, and what that would have got."""

    name: str
    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *arguments: Any) -> "Record":
        record = super().__new__(cls)
        record.arguments, record.state, record.items = arguments, None, {}
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    @property
    def kind(self) -> str:
        return self.name.rpartition(".")[2]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Record]:
        if not _KNOWN.fullmatch(whole := f"{module}.{name}"):
            advice = " That is code of its author's own" * whole.startswith("cloudpickle")
            raise ValueError(f"it names {whole!r:.80}, which is never loaded.{advice}".rstrip("."))
        return type("Record", (Record,), {"name": whole})


def read_pickle(content: bytes) -> Any:
    """Arrays are arrays, a class is its dotted name, and any other object is a `Record`."""
    for count, (operation, argument, _) in enumerate(pickletools.genops(content)):
        # The unpickler would make room for any number that a memo is given.
        if count > _MOST_OPERATIONS or ("PUT" in operation.name and (argument or 0) > count):
            raise ValueError("it holds more objects than a saved agent does")
    return _plain(_Unpickler(io.BytesIO(content)).load(), {})


def constant_in(content: bytes) -> float | None:
    """The value of a pickled schedule, if it is one of Stable-Baselines3's constant ones."""
    operations = [(x.name, argument) for x, argument, _ in pickletools.genops(content)]
    floats = {argument for name, argument in operations if name == "BINFLOAT"}
    is_constant = b"constant_fn" in content or b"ConstantSchedule" in content
    return floats.pop() if is_constant and len(floats) == 1 else None


def _plain(value: Any, done: dict[int, Any]) -> Any:
    """Each object is converted once, however often the pickle refers to it."""
    if isinstance(value, type) and issubclass(value, Record):
        return value.name
    if not isinstance(value, Record | dict | list | tuple):
        return value
    if id(value) not in done:
        done[id(value)] = None
        done[id(value)] = _converted(value, done)
    return done[id(value)]


def _converted(value: Any, done: dict[int, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each, done) for key, each in value.items()}
    if not isinstance(value, Record):
        return [_plain(each, done) for each in value]
    arguments, state = _plain(value.arguments, done), _plain(value.state, done)
    match value.kind:
        case "dtype":
            if not re.fullmatch(r"[biuf][1248]", str(arguments[0])):
                raise ValueError(f"it holds an array of {arguments[0]!r:.20}, not of numbers")
            return np.dtype(arguments[0]).newbyteorder(state[1])
        case "scalar":
            return np.frombuffer(arguments[1], arguments[0]).item()
        case "_frombuffer":
            return np.frombuffer(*arguments[:2]).reshape(arguments[2], order=arguments[3])
        case "_reconstruct":
            _, shape, dtype, is_fortran, data = state
            return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
        case "OrderedDict":
            return dict(*arguments) | _plain(value.items, done)
    record = type(value)(*arguments)
    record.state = state
    return record
