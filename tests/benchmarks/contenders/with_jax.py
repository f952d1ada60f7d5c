"""JAX: a whole step under `jit` with its state donated, or a whole epoch under `lax.scan`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..workloads import LARGE_VOCABULARY
from .jax_formulas import LOSSES, OPTIMIZERS, PLAIN_OPS


def batch_norm(x, name, parameters, statistics):
    """The normalised `x`, and the layer's new running statistics."""
    axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
    mean = x.mean(axes)
    variance = jnp.maximum((x * x).mean(axes) - mean * mean, 0)  # one pass: quicker than `var`
    scale = parameters[f"{name}.gamma"] * lax.rsqrt(variance + 1e-5)
    seen = {f"{name}.running_mean": mean, f"{name}.running_var": variance * count / (count - 1)}
    running = {key: 0.9 * statistics[key] + 0.1 * value for key, value in seen.items()}
    return (x - mean) * scale + parameters[f"{name}.beta"], running


def convolution(x, kernel, node):
    padding = node["padding"]
    return lax.conv_general_dilated(
        x,
        kernel,
        window_strides=[node.get("stride", 1)] * 2,
        padding=padding if isinstance(padding, str) else [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=node.get("groups", 1),
    )


def windows(x, size):
    """On axes 2 and 4. Pooling those differentiates to quicker code than `reduce_window` does."""
    rows, height, width, channels = x.shape
    x = x[:, : height - height % size, : width - width % size]
    return x.reshape(rows, height // size, size, width // size, size, channels)


@jax.custom_vjp
def matmul_in_bfloat16(x, weight):
    """All three products round their factors and sum in float32, which XLA runs fastest."""
    factors = (each.astype(jnp.bfloat16) for each in (x, weight))
    return jnp.matmul(*factors, preferred_element_type=jnp.float32)


def _matmul_gradients(factors, g):
    x, weight = factors
    rows, by_rows = x.reshape(-1, x.shape[-1]), g.reshape(-1, g.shape[-1])
    return matmul_in_bfloat16(g, weight.T), matmul_in_bfloat16(rows.T, by_rows)


matmul_in_bfloat16.defvjp(
    lambda *factors: (matmul_in_bfloat16(*factors), factors), _matmul_gradients
)


def attention(x, node, parameters, is_real, matmul):
    def projected(values, part):
        name = f"{node['name']}.{part}"
        return matmul(values, parameters[name]) + parameters[f"{name}_bias"]

    query, key, value = (
        projected(x, part).reshape(*x.shape[:2], node["heads"], -1)
        for part in ("query", "key", "value")
    )
    scores = jnp.einsum("rqhc,rkhc->rhqk", query * query.shape[-1] ** -0.5, key)
    if node["causal"]:
        scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -jnp.inf)
    if is_real is not None:
        scores = jnp.where(is_real[:, None, None], scores, -jnp.inf)
    mixed = jnp.einsum("rhqk,rkhc->rqhc", jax.nn.softmax(scores), value)
    return projected(mixed.reshape(x.shape), "output")


def recurrent(x, node, parameters):
    """The inputs' product is made once, before the loop."""

    def own(name):
        return parameters[f"{node['name']}.{name}"]

    def lstm(state, driven):
        i, f, g, o = jnp.split(driven + state[0] @ own("recurrent"), 4, -1)
        cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(cell), cell), None

    def gru(state, driven):
        r, z, n = jnp.split(driven, 3, -1)
        hr, hz, hn = jnp.split(state[0] @ own("recurrent") + own("recurrent_bias"), 3, -1)
        candidate = jnp.tanh(n + jax.nn.sigmoid(r + hr) * hn)
        return (candidate + jax.nn.sigmoid(z + hz) * (state[0] - candidate),), None

    zeros = jnp.zeros((len(x), node["units"]), x.dtype)
    cell, start = (lstm, (zeros, zeros)) if node["op"] == "lstm" else (gru, (zeros,))
    return lax.scan(cell, start, x.swapaxes(0, 1) @ own("weight") + own("bias"))[0][0]


def normalized(x, node, parameters):
    name = node["name"]
    if node["op"] == "rms_norm":
        return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * parameters[f"{name}.gamma"]
    if node["op"] == "group_norm":
        groups = x.reshape(len(x), -1, node["groups"], x.shape[-1] // node["groups"])
        x = jax.nn.standardize(groups, (1, 3)).reshape(x.shape)
    else:
        x = jax.nn.standardize(x)
    return x * parameters[f"{name}.gamma"] + parameters[f"{name}.beta"]


def forward(spec, parameters, statistics, key, x, y, is_real=None, matmul=jnp.matmul):
    """The loss, and the new running statistics. `is_real` marks what is no padding."""
    values, running = {"x": x}, {}
    for index, node in enumerate(spec["nodes"]):
        name = node["name"]
        x, *others = (values[source] for source in node["inputs"])
        match node["op"]:
            case "dense":
                x = matmul(x, parameters[f"{name}.weight"])
            case "conv2d":
                x = convolution(x, parameters[f"{name}.weight"], node)
            case "embedding":
                x = parameters[f"{name}.weight"][x]
            case "lstm" | "gru":
                x = recurrent(x, node, parameters)
            case "attention":
                x = attention(x, node, parameters, is_real, matmul)
            case "position_embedding":
                x += parameters[f"{name}.weight"][: x.shape[1]]
            case "global_avg_pool" if is_real is not None:
                x = x.mean(1, where=is_real[..., None])
            case "conv_transpose2d":
                flipped = parameters[f"{name}.weight"][::-1, ::-1]
                x = lax.conv_transpose(x, flipped, [node["stride"]] * 2, "VALID")
            case "resize":
                sizes = (size * node["scale"] for size in x.shape[1:3])
                x = jax.image.resize(x, (len(x), *sizes, x.shape[3]), node["mode"])
            case "batch_norm":
                x, updated = batch_norm(x, name, parameters, statistics)
                running |= updated
            case "layer_norm" | "rms_norm" | "group_norm":
                x = normalized(x, node, parameters)
            case "dropout":
                keep = 1 - node["rate"]
                chance = np.float32(keep)  # or float64 draws twice the bits
                kept = jax.random.bernoulli(jax.random.fold_in(key, index), chance, x.shape)
                x = jnp.where(kept, x / keep, 0)
            case "max_pool":
                x = windows(x, node["size"]).max((2, 4))
            case "avg_pool":
                x = windows(x, node["size"]).mean((2, 4))
            case op:
                x = (PLAIN_OPS.get(op) or getattr(jax.nn, op))(x, *others)
        if f"{name}.bias" in parameters and node["op"] not in ("lstm", "gru"):
            x += parameters[f"{name}.bias"]
        values[name] = x
    return LOSSES[spec["loss"]["op"]](x, y).mean(), running


def clip(gradients, max_norm):
    norm = jnp.sqrt(sum(jnp.sum(g * g) for g in gradients.values()))
    return {name: g * jnp.minimum(1, max_norm / norm) for name, g in gradients.items()}


def train_step(spec, state, batch, matmul=jnp.matmul):
    parameters, statistics, moments, count = state
    count += 1
    key = jax.random.fold_in(jax.random.key(0), count)
    differentiate = jax.value_and_grad(partial(forward, spec, matmul=matmul), has_aux=True)
    (loss, statistics), gradients = differentiate(parameters, statistics, key, *batch)
    for clipping in spec["passes"]:
        gradients = clip(gradients, clipping["max_norm"])
    optimizer = spec["train"]["optimizer"]
    rule, _ = OPTIMIZERS[optimizer["name"]]
    for name, gradient in gradients.items():
        direction, *moments[name] = rule(gradient, count, *moments[name])
        parameters[name] -= optimizer["lr"] * direction
    return (parameters, statistics, moments, count), loss


def sparse_train_step(spec, state, batch):
    """Trains on the table's entries in the batch alone, and writes those back."""
    (parameters, _, moments, _), (x, y) = state, batch
    name = f"{spec['nodes'][0]['name']}.weight"
    wholes = [parameters[name], *moments[name]]
    ids, places = jnp.unique(x, return_inverse=True, size=x.size, fill_value=len(wholes[0]))
    parameters[name], *moments[name] = (whole[ids] for whole in wholes)
    state, loss = train_step(spec, state, (places.reshape(x.shape), y))
    parts = zip(wholes, [parameters[name], *moments[name]], strict=True)
    parameters[name], *moments[name] = (
        whole.at[ids].set(part, mode="drop", indices_are_sorted=True) for whole, part in parts
    )
    return (parameters, state[1], moments, state[3]), loss


def step_of(workload):
    is_sparse = workload.spec["nodes"][0].get("vocabulary", 0) >= LARGE_VOCABULARY
    return partial(sparse_train_step if is_sparse else train_step, workload.spec)


def starting_state(workload, weights):
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    statistics = {name: array for name, array in weights.items() if ".running_" in name}
    parameters = {name: array for name, array in weights.items() if name not in statistics}
    _, kept = OPTIMIZERS[workload.spec["train"]["optimizer"]["name"]]
    moments = {
        name: [np.zeros_like(array) for _ in range(kept)] for name, array in parameters.items()
    }
    return jax.device_put((parameters, statistics, moments, np.int32(0)), may_alias=False)


class Jit:
    def __init__(self, workload, weights):
        self.state = starting_state(workload, weights)
        self.step = jax.jit(step_of(workload), donate_argnums=0)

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


class JitInBfloat16(Jit):
    def __init__(self, workload, weights):
        self.state = starting_state(workload, weights)
        step = partial(train_step, workload.spec, matmul=matmul_in_bfloat16)
        self.step = jax.jit(step, donate_argnums=0)


class Scan:
    def __init__(self, workload, weights):
        self.state = starting_state(workload, weights)
        unroll = 4 if workload.rows == 1 else 1  # it pays only for tiny steps
        scan = partial(lax.scan, step_of(workload), unroll=unroll)
        self.scan = jax.jit(scan, donate_argnums=0)

    def epoch(self, x, y):
        batches = jax.device_put((x, y))

        def run():
            self.state, losses = self.scan(self.state, batches)
            return losses.block_until_ready()

        return run
