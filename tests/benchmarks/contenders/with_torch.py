"""PyTorch, eager and compiled: channels last, a fused optimizer, subnormals flushed."""

from functools import partial

import torch
import torch._inductor.compile_fx  # otherwise imported on first use, inside the timed first step
import torch.nn.functional as F

# Before any worker thread starts, since each inherits the mode of the thread that starts it.
torch.set_flush_denormal(True)

OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}


def to_torch(name, array):
    """One of graphnet's arrays, in the layout that PyTorch's kernels expect."""
    tensor = torch.tensor(array)
    if tensor.ndim == 2:
        tensor = tensor.T.contiguous()
    if tensor.ndim == 4:
        tensor = tensor.permute(3, 2, 0, 1).clone(memory_format=torch.channels_last)
    return tensor.requires_grad_(".running_" not in name)


def layer(node, tensors):
    """A node as a plain function, which is cheaper to call than an `nn.Module`."""

    def own(*names):
        return [tensors.get(f"{node['name']}.{name}") for name in names]

    match node["op"]:
        case "dense":
            weight, bias = own("weight", "bias")
            return lambda x: F.linear(x, weight, bias)
        case "conv2d":
            weight, bias = own("weight", "bias")
            padding = node["kernel"] // 2 if node["padding"] == "same" else 0
            return lambda x: F.conv2d(x, weight, bias, padding=padding)
        case "batch_norm":
            arrays = own("running_mean", "running_var", "gamma", "beta")
            return lambda x: F.batch_norm(x, *arrays, training=True)
        case "dropout":
            return partial(F.dropout, p=node["rate"])
        case "max_pool":
            return partial(F.max_pool2d, kernel_size=node["size"])
        case "flatten":
            return lambda x: x.permute(0, 2, 3, 1).flatten(1)  # a view, with channels last
        case op:
            # In place where possible: in these networks nothing else reads an activation's input.
            return {"relu": torch.relu_, "tanh": torch.tanh_, "add": torch.add}[op]


class Eager:
    def __init__(self, spec, weights):
        tensors = {name: to_torch(name, array) for name, array in weights.items()}
        self.layers = [(node, layer(node, tensors)) for node in spec["nodes"]]
        self.parameters = [tensor for tensor in tensors.values() if tensor.requires_grad]
        self.max_norm = next((clip["max_norm"] for clip in spec["passes"]), None)
        options = spec["train"]["optimizer"]
        self.optimizer = OPTIMIZERS[options["name"]](self.parameters, options["lr"], fused=True)

    def loss(self, x, y):
        values = {"x": x}
        for node, function in self.layers:
            values[node["name"]] = x = function(*[values[source] for source in node["inputs"]])
        return F.cross_entropy(x, y)

    def step(self, x, y):
        loss = self.loss(x, y)
        loss.backward()
        if self.max_norm:
            # The fused update divides by `grad_scale` as it goes: quicker than `clip_grad_norm_`.
            norm = torch.nn.utils.get_total_norm([p.grad for p in self.parameters], foreach=True)
            self.optimizer.grad_scale = (norm / self.max_norm).clamp(min=1)
        self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None  # `zero_grad`, without its profiler hooks
        return loss.item()

    def epoch(self, x, y):
        x, y = torch.tensor(x), torch.tensor(y, dtype=torch.int64)
        if x.ndim == 5:
            x = x.permute(0, 1, 4, 2, 3)  # PyTorch's order of axes; in memory, channels stay last
        batches = list(zip(x, y, strict=True))
        return lambda: [self.step(*batch) for batch in batches]


class Compiled(Eager):
    def __init__(self, spec, weights):
        super().__init__(spec, weights)
        # Forward and backward only: a compiled update is no quicker than the fused one.
        self.loss = torch.compile(self.loss, fullgraph=True, dynamic=False)
