"""A policy as one ONNX file."""

import logging
import warnings
from typing import Any

import torch

from rollick.errors import InputError, describe
from rollick.extras import import_extra
from rollick.inference.export.module import Exported
from rollick.inference.policy import Policy

OPSET = 18


def build(policy: Policy) -> tuple[bytes, dict[str, Any]]:
    """The file, and its `inputs` and `outputs`, each with its type and shape."""
    onnx = import_extra("onnx", "onnx")
    import_extra("onnxscript", "onnx")
    module = Exported(policy).eval()
    examples, batch = module.examples(), torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module,
                examples,
                input_names=[*module.inputs, *(f"state.{key}" for key in module.initial_state)],
                output_names=[
                    *module.action_names,
                    *(f"next_state.{key}" for key in module.initial_state),
                ],
                dynamic_shapes=(tuple({0: batch} for _ in examples),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        reason = describe(error.__cause__ or error).partition("\n")[0]
        raise InputError(
            f"the network cannot be exported: {reason}. Check your encoder."
        ) from error
    assert program is not None
    model: Any = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.value_info):
        del part.metadata_props[:]  # They hold stack traces, with this machine's paths.

    def described(values: Any) -> dict[str, Any]:
        tensors = {value.name: value.type.tensor_type for value in values}
        return {
            name: {
                "type": onnx.helper.tensor_dtype_to_np_dtype(each.elem_type).name,
                "shape": ["batch", *(axis.dim_value for axis in each.shape.dim[1:])],
            }
            for name, each in tensors.items()
        }

    interface = {"inputs": described(model.graph.input), "outputs": described(model.graph.output)}
    return model.SerializeToString(), interface
