"""Stepping the copies of a compiled environment, in blocks that threads can share.

An environment's methods arrive as function pointers, so one cached kernel serves them all. Each
block has a generator of its own, so it does not matter which thread steps it, or when.
"""

import functools
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from numba import types
from numba.core import cgutils, imputils
from numba.experimental import structref
from numba.extending import intrinsic

from rollick.arrays import Array
from rollick.kernels.acting import copy
from rollick.kernels.compiler import c_function, kernel, no_alloc
from rollick.kernels.pointers import call, parallel, words
from rollick.kernels.threads import Team

_NUMBERS, _SINGLES = types.float64[::1], types.float32[::1]
_GENERATOR = numba.typeof(np.random.default_rng(0))
SIGNATURES = (
    types.void(_NUMBERS, _NUMBERS, _GENERATOR),
    types.Tuple([types.float64, types.boolean])(_NUMBERS, _SINGLES, _NUMBERS, _GENERATOR),
    types.void(_NUMBERS, _NUMBERS, _SINGLES),
)
# A block table's words. The addresses of the blocks' machines follow these.
THREADS, PARALLEL, THREAD_NUMBER, THREAD_COUNT, SHARE, FAILED, BLOCKS, MACHINES = range(8)


class EnvFunctions(NamedTuple):
    """The methods of a `CompiledEnv`, with those `SIGNATURES`."""

    begin: Any
    advance: Any
    observe: Any


class EnvBuffers(NamedTuple):
    """Each has a row for each copy. From `actions` on, they are those of the latest step."""

    states: Array
    ages: Array
    """The steps in each open episode."""
    actions: Array
    observations: Array
    rewards: Array
    terminated: Array
    ended: Array

    @classmethod
    def blank(cls, size: int, state: int, action: int, observation: int) -> "EnvBuffers":
        vectors = (np.zeros((size, width), np.float32) for width in (action, observation))
        states, ages = np.zeros((size, state)), np.zeros(size, np.int64)
        return cls(states, ages, *vectors, np.zeros(size), *np.zeros((2, size), bool))  # type: ignore[call-arg]


class EnvParams(NamedTuple):
    """What all copies have in common."""

    constants: Array
    bounds: Array
    """[3, components]: what is added to a policy's action, and then its least and greatest."""
    step_limit: int


class EnvBatch(NamedTuple):
    """All the copies, as a kernel steps them: in blocks of `block_size`."""

    copies: EnvBuffers
    block_table: Array
    block_size: int


@structref.register
class _MachineType(types.StructRef):  # type: ignore[misc]
    pass


class Machine(structref.StructRefProxy):  # type: ignore[misc]
    """The `EnvFunctions` of a block of `copies`, their `params` and their generator, `random`."""


_FIELDS = {
    **dict(zip(EnvFunctions._fields, map(types.FunctionType, SIGNATURES), strict=True)),
    "copies": numba.typeof(EnvBuffers.blank(1, 1, 1, 1)),
    "params": numba.typeof(EnvParams(np.zeros(1), np.zeros((3, 1), np.float32), 1)),
    "random": _GENERATOR,
}
_MACHINE = _MachineType(list(_FIELDS.items()))
structref.define_proxy(Machine, _MachineType, list(_FIELDS))


@intrinsic  # type: ignore[untyped-decorator]
def _address_of(_: Any, machine: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = cgutils.create_struct_proxy(machine)(context, builder, arguments[0])
        return builder.ptrtoint(parts.meminfo, cgutils.intp_t)

    return types.int64(machine), generate


@intrinsic  # type: ignore[untyped-decorator]
def _machine_at(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = cgutils.create_struct_proxy(_MACHINE)(context, builder)
        parts.meminfo = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        return imputils.impl_ret_borrowed(context, builder, _MACHINE, parts._getvalue())

    return _MACHINE(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _uncounted(_: Any, fields: Any) -> Any:
    """The tuple, with arrays that Numba counts no references to. That would outlast a step."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, arguments[0])
        for index, kind in enumerate(fields):
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, values[index])
                array.meminfo = array.meminfo.type(None)
                values[index] = array._getvalue()
        return context.make_tuple(builder, fields, values)

    return fields(fields), generate


@kernel
def _machine(begin: Any, advance: Any, observe: Any, copies: Any, params: Any, random: Any) -> Any:
    machine = Machine(begin, advance, observe, _uncounted(copies), _uncounted(params), random)
    return machine, _address_of(machine)


def machine(
    rules: EnvFunctions, copies: EnvBuffers, params: EnvParams, random: Any
) -> tuple[Machine, int]:
    """With its address. The caller must keep it alive, and all that it is given."""
    # Without these types, Numba would compile again for each environment, and could not cache.
    return cast(Any, _machine).compile(tuple(_FIELDS.values()))(*rules, copies, params, random)


def block_table(addresses: list[int]) -> Array:
    """For one thread."""
    return np.array([1, 0, 0, 0, 0, -1, len(addresses), *addresses], np.int64)


def set_threads(table: Array, team: Team) -> None:
    table[:FAILED] = team.size, team.parallel, team.thread_number, team.thread_count, _sharer()


@kernel
def restart(env_batch: EnvBatch, env: int, observation: Array) -> None:
    """Begin an episode in one copy, and write its `observation`."""
    block, row = divmod(env, env_batch.block_size)
    machine = _machine_at(env_batch.block_table[MACHINES + block])
    copies, constants = machine.copies, machine.params.constants
    copies.states[row], copies.ages[row], observation[:] = 0, 0, 0
    machine.begin(copies.states[row], constants, machine.random)
    machine.observe(copies.states[row], constants, observation)


@kernel
def step(env_batch: EnvBatch, actions: Array, is_shared: bool) -> int:
    """`step_all`, for Python. It returns the steps taken, which a `Race` asks for."""
    step_all(env_batch, actions, is_shared)
    return 1


@no_alloc
def step_all(env_batch: EnvBatch, actions: Array, is_shared: bool) -> None:
    """Take a policy's `actions` [envs, components]. The batch's `copies` get the results."""
    copy(actions, env_batch.copies.actions)
    table = env_batch.block_table
    if not is_shared or table[THREADS] == 1:
        for block in range(table[BLOCKS]):
            _step_block(table[MACHINES + block])
        return
    table[FAILED] = -1
    parallel(table[PARALLEL], table[SHARE], table.ctypes.data, table[THREADS])
    if table[FAILED] >= 0:
        # An exception cannot leave a thread, so that block is stepped again here, to raise it.
        _step_block(table[MACHINES + table[FAILED]])
        raise RuntimeError("it happened on another thread, so num_threads=1 would show it")


@kernel
def _step_block(address: int) -> None:
    machine = _machine_at(address)
    _advance(machine.advance, machine.observe, machine.copies, machine.params, machine.random)


@no_alloc
def _advance(
    advance: Any, observe: Any, copies: EnvBuffers, params: EnvParams, random: Any
) -> None:
    bounds = params.bounds
    for env in range(len(copies.ages)):
        state, action, seen = copies.states[env], copies.actions[env], copies.observations[env]
        for part in range(len(action)):
            shifted = action[part] + bounds[0, part]
            action[part] = min(max(shifted, bounds[1, part]), bounds[2, part])
        copies.rewards[env], copies.terminated[env] = advance(
            state, action, params.constants, random
        )
        for index in range(len(seen)):
            seen[index] = 0
        observe(state, params.constants, seen)
        copies.ages[env] += 1
        copies.ended[env] = copies.terminated[env] or copies.ages[env] >= params.step_limit


@kernel
def _has_raised(address: int) -> bool:
    try:
        _step_block(address)
    except Exception:
        return True
    return False


def _step_share(table_address: int) -> int:
    """Each thread calls this, and steps its run of the blocks."""
    table = words(table_address)
    thread, threads = call(table[THREAD_NUMBER], 0), call(table[THREAD_COUNT], 0)
    blocks = table[BLOCKS]
    for block in range(thread * blocks // threads, (thread + 1) * blocks // threads):
        if _has_raised(table[MACHINES + block]):
            table[FAILED] = block
    return 0


@functools.cache
def _sharer() -> int:
    return c_function(_step_share, types.int32(types.int64))[1]
