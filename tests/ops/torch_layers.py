"""The sequence layers in PyTorch, on graphnet's arrays. `lengths` makes their input padded."""

from functools import partial


def reference(op, **options):
    layer = {"attention": attention, "position_embedding": position_embedding}.get(op)
    return partial(layer or partial(recurrent, op), options)


def position_embedding(options, torch, x, weight, lengths=None):
    return x + weight[: x.shape[1]]


def attention(options, torch, x, *others, lengths=None, **arrays):
    others, heads = list(others), options["heads"]
    mask = others.pop() if "masked" in options else None
    source = others[0] if others else x

    def projected(name, values):
        return values @ arrays[name] + arrays.get(f"{name}_bias", 0)

    size = arrays["query"].shape[1] // heads
    q, k, v = (
        projected(name, values).unflatten(-1, (-1, size)).transpose(1, 2)
        for name, values in [("query", x), ("key", source), ("value", source)]
    )
    if options.get("rotary"):
        q, k = rotated(torch, q), rotated(torch, k)
    hidden = torch.zeros(len(x), 1, x.shape[1], source.shape[1], dtype=torch.bool)
    if options.get("causal"):
        hidden |= (~hidden).triu(1)
    if lengths is not None:
        hidden |= (torch.arange(source.shape[1]) >= lengths[:, None])[:, None, None]
    added = torch.zeros(hidden.shape, dtype=x.dtype).masked_fill(hidden, -torch.inf)
    mixed = torch.nn.functional.scaled_dot_product_attention(
        q,
        k,
        v,
        added if mask is None else added + mask,
        scale=options.get("scale"),
        enable_gqa=True,
    )
    return projected("output", mixed.transpose(1, 2).flatten(2))


def rotated(torch, x):
    time, size = x.shape[-2:]
    frequencies = 10000.0 ** (-torch.arange(0, size, 2, dtype=x.dtype) / size)
    turned = torch.complex(*x.chunk(2, -1)) * (1j * torch.arange(time)[:, None] * frequencies).exp()
    return torch.cat([turned.real, turned.imag], -1)


def recurrent(op, options, torch, x, *initial, lengths=None, **arrays):
    if options.get("reset_after") is False:
        return gru_that_resets_first(torch, x, *initial, **arrays)
    shared = {k: options[k] for k in ("bidirectional", "bias", "nonlinearity") if k in options}
    units = options["units"]
    layer = getattr(torch.nn, op.upper())(x.shape[-1], units, batch_first=True, **shared).double()
    names = {"weight_ih": "weight", "weight_hh": "recurrent"}
    names |= {"bias_ih": "bias", "bias_hh": "recurrent_bias"}
    theirs = {}
    for name, start in layer.named_parameters():
        kind, _, suffix = name.partition("_l0")
        theirs[name] = arrays.get(names[kind] + suffix, 0 * start.detach()).t()
    states = tuple(state.unflatten(1, (-1, units)).transpose(0, 1) for state in initial)
    x = x.flip(1) if options.get("reverse") else x
    if lengths is not None:
        x = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
    start = (states if op == "lstm" else states[0]) if states else None
    ys, final = torch.func.functional_call(layer, theirs, (x, start))
    if options.get("output") == "all":
        return ys if lengths is None else torch.nn.utils.rnn.pad_packed_sequence(ys, True)[0]
    final = final[options.get("output") == "cell"] if op == "lstm" else final
    return final.transpose(0, 1).flatten(1)


def gru_that_resets_first(torch, x, h, weight, recurrent, bias, recurrent_bias):
    """PyTorch has no such layer. These are the equations of Cho et al., as ONNX states them."""
    u_reset, u_update, u_new = recurrent.chunk(3, 1)
    for entry in (x @ weight + bias + recurrent_bias).unbind(1):
        reset, update, new = entry.chunk(3, 1)
        reset, update = (reset + h @ u_reset).sigmoid(), (update + h @ u_update).sigmoid()
        h = (1 - update) * (new + (reset * h) @ u_new).tanh() + update * h
    return h
