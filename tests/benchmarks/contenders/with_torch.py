"""PyTorch eager: channels last, a fused optimizer, subnormals flushed."""

from functools import partial

import torch
import torch._dynamo  # otherwise the optimizer imports it, inside the timed first step
import torch.nn.functional as F

from ..workloads import LARGE_VOCABULARY

# Before any worker thread starts, since each inherits the mode of the thread that starts it.
torch.set_flush_denormal(True)

OPTIMIZERS = {  # fused, where there is such a kernel
    "sgd": partial(torch.optim.SGD, fused=True),
    "momentum": partial(torch.optim.SGD, momentum=0.9, fused=True),
    "nesterov": partial(torch.optim.SGD, momentum=0.9, nesterov=True, fused=True),
    "adagrad": partial(torch.optim.Adagrad, fused=True),
    "rmsprop": partial(torch.optim.RMSprop, foreach=True),
    "adadelta": partial(torch.optim.Adadelta, foreach=True),
    "adam": partial(torch.optim.Adam, fused=True),
}
LOSSES = {
    "cross_entropy": F.cross_entropy,
    "binary_cross_entropy": F.binary_cross_entropy_with_logits,
    "mse": F.mse_loss,
    "mae": F.l1_loss,
    "huber": F.huber_loss,
}
IN_PLACE = {
    "relu": torch.relu_,
    "leaky_relu": F.leaky_relu_,
    "elu": F.elu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
}


def to_torch(name, array):
    """One of graphnet's arrays, in the layout that PyTorch's kernels expect."""
    tensor = torch.tensor(array)
    if name.startswith("dense") and tensor.ndim == 2:
        tensor = tensor.T.contiguous()
    if tensor.ndim == 4:
        order = (2, 3, 0, 1) if name.startswith("conv_transpose") else (3, 2, 0, 1)
        tensor = tensor.permute(order).clone(memory_format=torch.channels_last)
    return tensor.requires_grad_(".running_" not in name)


def attention(node, tensors):
    """With one product for queries, keys and values, whose arrays it joins in `tensors`."""

    def joined(*names):
        parts = [tensors.pop(f"{node['name']}.{name}").detach().t() for name in names]
        whole = tensors[f"{node['name']}.{names[0]}"] = torch.cat(parts).contiguous()
        return whole.requires_grad_()

    into = [joined(f"query{end}", f"key{end}", f"value{end}") for end in ("", "_bias")]
    out_of = joined("output"), joined("output_bias")

    def attend(x, is_real=None):
        split = F.linear(x, *into).unflatten(2, (3, node["heads"], -1)).unbind(2)
        heads = (each.transpose(1, 2) for each in split)
        mask = None if is_real is None else is_real[:, None, None]
        mixed = F.scaled_dot_product_attention(*heads, mask, is_causal=node["causal"])
        return F.linear(mixed.transpose(1, 2).flatten(2), *out_of)

    return attend


def recurrent(node, tensors):
    """PyTorch's own module, whose arrays take the place of the node's in `tensors`."""
    name = node["name"]
    module = getattr(torch.nn, node["op"].upper())(
        len(tensors[f"{name}.weight"]), node["units"], batch_first=True
    )
    module.to(tensors[f"{name}.weight"].dtype)
    parts = {"weight": "weight_ih", "recurrent": "weight_hh", "bias": "bias_ih"}
    for ours, theirs in (parts | {"recurrent_bias": "bias_hh"}).items():
        key, parameter = f"{name}.{ours}", getattr(module, f"{theirs}_l0")
        if key in tensors:
            parameter.data.copy_(tensors[key].detach().t())
            tensors[key] = parameter
        else:  # An LSTM's two biases are only ever added, so graphnet keeps one.
            parameter.requires_grad_(False).zero_()
    return lambda x: module(x)[0][:, -1]


def convolution(node, weight, bias):
    stride, groups = node.get("stride", 1), node.get("groups", 1)
    padding = {"valid": 0, "same": node["kernel"] // 2}.get(node["padding"], node["padding"])
    if node["kernel"] == 1 and stride > 1 and padding == 0:
        # PyTorch 2.13 corrupts its heap on such a convolution of a few channels, if they come last.
        return lambda x: F.conv2d(x[:, :, ::stride, ::stride], weight, bias, groups=groups)
    return lambda x: F.conv2d(x, weight, bias, stride, padding, groups=groups)


def mean_of_positions(x, is_real=None):
    if is_real is not None:
        return (x * is_real[..., None]).sum(1) / is_real.sum(1, keepdim=True)
    return F.adaptive_avg_pool2d(x, 1).flatten(1) if x.ndim == 4 else x.mean(1)


def layer(node, tensors):
    """A node as a plain function, which is cheaper to call than an `nn.Module`."""

    def own(*names):
        return [tensors.get(f"{node['name']}.{name}") for name in names]

    weight, bias, gamma, beta = own("weight", "bias", "gamma", "beta")
    match node["op"]:
        case "dense":
            return lambda x: F.linear(x, weight, bias)
        case "conv2d":
            return convolution(node, weight, bias)
        case "embedding":
            return lambda x: F.embedding(x, weight, sparse=len(weight) >= LARGE_VOCABULARY)
        case "lstm" | "gru":
            return recurrent(node, tensors)
        case "attention":
            return attention(node, tensors)
        case "position_embedding":
            return lambda x: x + weight[: x.shape[1]]
        case "rms_norm":
            return lambda x: F.rms_norm(x, gamma.shape, gamma, 1e-5)
        case "group_norm":
            return lambda x: F.group_norm(x, node["groups"], gamma, beta)
        case "conv_transpose2d":
            return lambda x: F.conv_transpose2d(x, weight, bias, node["stride"])
        case "resize":
            mode = {"linear": "bilinear"}.get(node["mode"], "nearest")
            return partial(F.interpolate, scale_factor=node["scale"], mode=mode)
        case "batch_norm":
            mean, variance = own("running_mean", "running_var")
            return lambda x: F.batch_norm(x, mean, variance, gamma, beta, training=True)
        case "layer_norm":
            return lambda x: F.layer_norm(x, gamma.shape, gamma, beta)
        case "dropout":
            return partial(F.dropout, p=node["rate"])
        case "max_pool" | "avg_pool" as op:
            return partial(getattr(F, f"{op}2d"), kernel_size=node["size"])
        case "global_avg_pool":
            return mean_of_positions
        case "flatten":  # a view, with channels last
            return lambda x: (x.permute(0, 2, 3, 1) if x.ndim == 4 else x).flatten(1)
        case "add":
            return torch.add
        case "softsign_gate":
            return lambda x: x * (1 + F.softsign(x))
        case op if op in IN_PLACE:
            # Nothing else reads an activation's input. But a dense layer gives a sequence as a
            # view, and writing to a view costs autograd a copy.
            in_place, anew = IN_PLACE[op], getattr(F, op)
            return lambda x: anew(x) if x.ndim == 3 else in_place(x)
        case op:
            return getattr(F, op)


class Eager:
    def __init__(self, workload, weights):
        spec = workload.spec
        tensors = {name: to_torch(name, array) for name, array in weights.items()}
        self.layers = [(node, layer(node, tensors)) for node in spec["nodes"]]
        self.criterion = LOSSES[spec["loss"]["op"]]
        self.parameters = [tensor for tensor in tensors.values() if tensor.requires_grad]
        self.max_norm = next((clip["max_norm"] for clip in spec["passes"]), None)
        options = spec["train"]["optimizer"]
        tables = [x for x in self.parameters if len(x) >= LARGE_VOCABULARY]
        groups = [{"params": [x for x in self.parameters if len(x) < LARGE_VOCABULARY]}]
        groups += [{"params": tables, "fused": False}] * bool(tables)  # No kernel takes these.
        self.optimizer = OPTIMIZERS[options["name"]](groups, options["lr"])

    def loss(self, x, y, *is_real):
        """A padded batch comes with a mask of its real positions."""
        values = {"x": x}
        for node, function in self.layers:
            masks = is_real if is_real and node["op"] in ("attention", "global_avg_pool") else ()
            values[node["name"]] = x = function(*[values[name] for name in node["inputs"]], *masks)
        if x.ndim == 3:  # a target for each position
            x, y = x.flatten(0, 1), y.flatten(0, 1)
        return self.criterion(x, y)

    def clip(self):
        norm = torch.nn.utils.get_total_norm([p.grad for p in self.parameters], foreach=True)
        excess = (norm / self.max_norm).clamp(min=1)
        if self.optimizer.defaults.get("fused") and excess.dtype == torch.float32:
            self.optimizer.grad_scale = excess  # the fused update divides by it as it goes
        elif excess > 1:
            torch._foreach_div_([p.grad for p in self.parameters], excess)

    def step(self, *batch):
        loss = self.loss(*batch)
        loss.backward()
        if self.max_norm:
            self.clip()
        self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None  # `zero_grad`, without its profiler hooks
        return loss.item()

    def batches(self, x, y):
        x, y = torch.from_numpy(x), torch.from_numpy(y)
        if x.ndim == 5:
            x = x.permute(0, 1, 4, 2, 3)  # PyTorch's order of axes; in memory, channels stay last
        return list(zip(x, y if y.is_floating_point() else y.long(), strict=True))

    def epoch(self, x, y):
        batches = self.batches(x, y)
        return lambda: [self.step(*batch) for batch in batches]


class Autocast(Eager):
    def loss(self, *batch):
        with torch.autocast("cpu", torch.bfloat16):
            return super().loss(*batch)
