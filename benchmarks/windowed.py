"""Transformer-XL with a copied window for each sample, as the published implementations have it.

It shares only the weights with Rollick's. The tests use it as their oracle, and `transformer.py`
times it.
"""

import math

import torch


def join(gate, skip, branch):
    if not hasattr(gate, "bias"):
        return skip + branch
    y = branch.relu()
    (w_r, w_z, w_g), (u_r, u_z) = gate.from_branch.weight.chunk(3), gate.from_skip.weight.chunk(2)
    r = torch.sigmoid(y @ w_r.T + skip @ u_r.T)
    z = torch.sigmoid(y @ w_z.T + skip @ u_z.T - gate.bias)
    c = torch.tanh(y @ w_g.T + (r * skip) @ gate.from_reset.weight.T)
    return (1 - z) * skip + z * c


def windowed(memory, features, carry, first, *, detach=False):
    """[time, batch, features] -> [time, batch, dim].

    With `detach`, no gradient reaches a window's steps, which is the cheaper, published way.
    """
    (steps, batch), length = first.shape, memory.length
    age, ages = carry["ages"] - 1, []
    for is_first in first:
        age = (age + 1) * ~is_first
        ages.append(age)
    ages = torch.stack(ages)
    back = torch.arange(length - 1, -1, -1)
    is_hidden = back > ages.reshape(-1, 1, 1)

    tokens = memory.embed(features, ages)
    for layer, earlier in zip(memory.layers, carry["inputs"].unbind(1), strict=True):
        history = torch.cat([earlier.transpose(0, 1), tokens.detach() if detach else tokens])
        windows = torch.stack([history[step : step + length] for step in range(steps)])
        windows = layer.attention_norm(windows.transpose(1, 2).flatten(0, 1))
        keys, values = layer.keys_and_values(windows).unflatten(2, (2, layer.heads, -1)).unbind(2)
        queries = layer.queries(layer.attention_norm(tokens)).view(steps * batch, layer.heads, -1)
        scores = torch.einsum("nhd,nlhd->nhl", queries, keys) / math.sqrt(keys.shape[-1])
        if layer.distance_bias is not None:
            scores = scores + layer.distance_bias[:, back]
        weights = scores.masked_fill(is_hidden, -math.inf).softmax(2)
        attended = torch.einsum("nhl,nlhd->nhd", weights, values).reshape(tokens.shape)
        tokens = join(layer.after_attention, tokens, layer.mix(attended))
        tokens = join(layer.after_feed_forward, tokens, layer.feed_forward(tokens))
    return tokens
