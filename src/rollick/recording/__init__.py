"""Recording a function of tensors once, to replay it on the kernels: CUDA graphs, for a CPU.

`recorder` notes torch's operations, and `lowering` turns each into the `instructions` that the
interpreter has. `planning` shares them among threads and places their buffers, and a `program`
replays them. `backend` is what the rest of Rollick uses.
"""
