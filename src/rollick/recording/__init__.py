"""Recording a function of tensors once, to replay it on the kernels: CUDA graphs, for a CPU.

`recorder` notes torch's operations, and `lowering` turns each into the `instructions` that the
interpreter has. `simplifying` drops unused work, `scheduling` shares the rest among threads,
`linking` places their buffers, and a `program` replays them. `backend` is what Rollick uses.
"""
