"""The `memory` and `previous_action` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rollick.settings.fields import Count, Integer, NonNegative, Section, choice

_TRANSFORMERS = "trxl", "gtrxl"
_ONLY_FOR = {
    **dict.fromkeys(["length", "positions", "learned_positions"], _TRANSFORMERS),
    "heads": (*_TRANSFORMERS, "mamba2"),
    "state_size": ("mamba2",),
    "span": ("mingru",),
}
_SHORTEST_CHUNK = 16


def _positions(value: Any) -> Any:
    return "none" if value in (None, "") else choice(value)


class MemorySettings(Section):
    kind: Annotated[
        Literal["trxl", "gtrxl", "lstm", "gru", "mamba2", "mingru"], BeforeValidator(choice)
    ]
    dim: Count = 64
    layers: Annotated[Count, Field(le=100)] = 1
    heads: Count = 4
    length: Annotated[Count, Field(le=100_000)] = 16
    positions: Annotated[
        Literal["relative", "absolute", "learned", "none"], BeforeValidator(_positions)
    ] = "relative"
    learned_positions: Count = 1024
    state_size: Count = 16
    span: Count = 100
    chunk_length: Count | None = None
    reconstruction_coef: NonNegative = 0.0

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if value is False or choice(value) == "none":
            return None
        return {"kind": value} if isinstance(value, str | bool) else value

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        self.require_defaults_unless_for(_ONLY_FOR)
        if self.kind in _ONLY_FOR["heads"] and self.dim % self.heads:
            raise ValueError(
                f"{self.heads} heads do not divide a dim of {self.dim}; "
                f"use a multiple of them, such as {(self.dim // self.heads + 1) * self.heads}"
            )
        return self

    @property
    def is_transformer(self) -> bool:
        return self.kind in _TRANSFORMERS

    def chunk(self, most: int | None) -> int:
        """The steps in a training chunk, where a minibatch has room for at most so many.

        A transformer projects its whole window again for each chunk, so its chunks are no shorter.
        """
        window = 1 << (self.length - 1).bit_length() if self.is_transformer else 1
        steps = self.chunk_length or max(_SHORTEST_CHUNK, window)
        return min(steps, most or steps)


class RolloutMemory(MemorySettings):
    shared: bool = False


class ReplayMemory(MemorySettings):
    burn_in: Annotated[Integer, Field(ge=0, le=100_000)] | None = None

    def burn_in_steps(self) -> int:
        """By default, all that can reach a transformer's output."""
        if self.burn_in is not None:
            return self.burn_in
        return self.layers * (self.length - 1) if self.is_transformer else _SHORTEST_CHUNK


class PreviousAction(Section):
    reward: bool = True

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return {"reward": True} if value is True else None if value is False else value
