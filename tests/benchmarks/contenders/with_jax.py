"""JAX: a whole step under `jit` with its state donated, or a whole epoch under `lax.scan`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def batch_norm(x, name, parameters, statistics):
    """The normalised `x`, and the layer's new running statistics."""
    axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
    mean = x.mean(axes)
    variance = jnp.maximum((x * x).mean(axes) - mean * mean, 0)  # one pass: quicker than `var`
    scale = parameters[f"{name}.gamma"] * lax.rsqrt(variance + 1e-5)
    seen = {f"{name}.running_mean": mean, f"{name}.running_var": variance * count / (count - 1)}
    running = {key: 0.9 * statistics[key] + 0.1 * value for key, value in seen.items()}
    return (x - mean) * scale + parameters[f"{name}.beta"], running


def max_pool(x, size):
    """By reshaping, which differentiates to quicker code than `lax.reduce_window` does."""
    rows, height, width, channels = x.shape
    return x.reshape(rows, height // size, size, width // size, size, channels).max((2, 4))


def forward(nodes, parameters, statistics, key, x, y):
    """The loss, and the new running statistics."""
    values, running = {"x": x}, {}
    for index, node in enumerate(nodes):
        name = node["name"]
        x, *others = (values[source] for source in node["inputs"])
        match node["op"]:
            case "dense":
                x = x @ parameters[f"{name}.weight"]
            case "conv2d":
                kernel, layout = parameters[f"{name}.weight"], ("NHWC", "HWIO", "NHWC")
                x = lax.conv_general_dilated(
                    x, kernel, (1, 1), node["padding"], dimension_numbers=layout
                )
            case "batch_norm":
                x, updated = batch_norm(x, name, parameters, statistics)
                running |= updated
            case "dropout":
                keep = 1 - node["rate"]
                kept = jax.random.bernoulli(jax.random.fold_in(key, index), keep, x.shape)
                x = jnp.where(kept, x / keep, 0)
            case "max_pool":
                x = max_pool(x, node["size"])
            case "flatten":
                x = x.reshape(len(x), -1)
            case op:
                x = {"relu": jax.nn.relu, "tanh": jnp.tanh, "add": jnp.add}[op](x, *others)
        if f"{name}.bias" in parameters:
            x += parameters[f"{name}.bias"]
        values[name] = x
    return -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], axis=1).mean(), running


def clip(gradients, max_norm):
    norm = jnp.sqrt(sum(jnp.sum(g * g) for g in gradients.values()))
    return {name: g * jnp.minimum(1, max_norm / norm) for name, g in gradients.items()}


def sgd(gradient, moments, count):
    return gradient, moments


def adam(gradient, moments, count):
    first = 0.9 * moments[0] + 0.1 * gradient
    second = 0.999 * moments[1] + 0.001 * gradient**2
    direction = first / (1 - 0.9**count) / (jnp.sqrt(second / (1 - 0.999**count)) + 1e-8)
    return direction, (first, second)


# Each optimizer's rule, and how many moments it keeps for a parameter.
OPTIMIZERS = {"sgd": (sgd, 0), "adam": (adam, 2)}


def train_step(spec, state, batch):
    parameters, statistics, moments, count = state
    count += 1
    key = jax.random.fold_in(jax.random.key(0), count)
    differentiate = jax.value_and_grad(partial(forward, spec["nodes"]), has_aux=True)
    (loss, statistics), gradients = differentiate(parameters, statistics, key, *batch)
    for clipping in spec["passes"]:
        gradients = clip(gradients, clipping["max_norm"])
    optimizer = spec["train"]["optimizer"]
    rule, _ = OPTIMIZERS[optimizer["name"]]
    for name, gradient in gradients.items():
        direction, moments[name] = rule(gradient, moments[name], count)
        parameters[name] -= optimizer["lr"] * direction
    return (parameters, statistics, moments, count), loss


def starting_state(spec, weights):
    statistics = {name: array for name, array in weights.items() if ".running_" in name}
    parameters = {name: array for name, array in weights.items() if name not in statistics}
    _, kept = OPTIMIZERS[spec["train"]["optimizer"]["name"]]
    moments = {
        name: tuple(np.zeros_like(array) for _ in range(kept)) for name, array in parameters.items()
    }
    return jax.device_put((parameters, statistics, moments, np.int32(0)), may_alias=False)


class Jit:
    def __init__(self, spec, weights):
        self.state = starting_state(spec, weights)
        self.step = jax.jit(partial(train_step, spec), donate_argnums=0)

    def epoch(self, x, y):
        batches = jax.device_put(list(zip(x, y, strict=True)))

        def run():
            losses = []
            for batch in batches:
                self.state, loss = self.step(self.state, batch)
                losses.append(loss)
            jax.block_until_ready(self.state)  # only once, so that dispatch can run ahead
            return losses

        return run


class Scan:
    def __init__(self, spec, weights):
        self.state = starting_state(spec, weights)
        unroll = 4 if spec["train"]["batch_size"] == 1 else 1  # it pays only for tiny steps
        scan = partial(lax.scan, partial(train_step, spec), unroll=unroll)
        self.scan = jax.jit(scan, donate_argnums=0)

    def epoch(self, x, y):
        batches = jax.device_put((x, y))

        def run():
            self.state, losses = self.scan(self.state, batches)
            return losses.block_until_ready()

        return run
