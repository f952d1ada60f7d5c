"""The ops, losses and optimizers that JAX leaves to its users."""

from functools import partial

import jax
import jax.numpy as jnp

PLAIN_OPS = {
    "add": jnp.add,
    "flatten": lambda x: x.reshape(len(x), -1),
    "global_avg_pool": lambda x: x.mean(tuple(range(1, x.ndim - 1))),
    "gelu": partial(jax.nn.gelu, approximate=False),
    "softsign_gate": lambda x: x * (1 + jax.nn.soft_sign(x)),
}

LOSSES = {
    "cross_entropy": lambda z, y: -jnp.take_along_axis(jax.nn.log_softmax(z), y[..., None], -1),
    "binary_cross_entropy": lambda z, y: jax.nn.softplus(z) - y * z,
    "mse": lambda z, y: (z - y) ** 2,
    "mae": lambda z, y: abs(z - y),
    "huber": lambda z, y: jnp.where(abs(z - y) < 1, (z - y) ** 2 / 2, abs(z - y) - 0.5),
}


def sgd(gradient, count):
    return (gradient,)


def momentum(gradient, count, velocity):
    velocity = 0.9 * velocity + gradient
    return velocity, velocity


def nesterov(gradient, count, velocity):
    velocity = 0.9 * velocity + gradient
    return gradient + 0.9 * velocity, velocity


def adagrad(gradient, count, squares):
    squares += gradient**2
    return gradient / (jnp.sqrt(squares) + 1e-10), squares


def rmsprop(gradient, count, square):
    square = 0.99 * square + 0.01 * gradient**2
    return gradient / (jnp.sqrt(square) + 1e-8), square


def adadelta(gradient, count, square, step_square):
    square = 0.9 * square + 0.1 * gradient**2
    step = gradient * jnp.sqrt((step_square + 1e-6) / (square + 1e-6))
    return step, square, 0.9 * step_square + 0.1 * step**2


def adam(gradient, count, mean, square):
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient**2
    return mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8), mean, square


# Each rule gives the direction and then its new moments, of which it keeps this many.
OPTIMIZERS = {
    "sgd": (sgd, 0),
    "momentum": (momentum, 1),
    "nesterov": (nesterov, 1),
    "adagrad": (adagrad, 1),
    "rmsprop": (rmsprop, 1),
    "adadelta": (adadelta, 2),
    "adam": (adam, 2),
}
