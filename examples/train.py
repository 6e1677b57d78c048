"""Trains a small network data-parallel with `run_rank --steps --carry`, beside single-device JAX."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import iree_collectives

Parameters = tuple[jax.Array, ...]
FEATURES, HIDDEN, BATCH, LEARNING_RATE = 8, 32, 64, 0.1


def loss_of(parameters: Parameters, x: jax.Array, y: jax.Array) -> jax.Array:
    first, bias, second = parameters
    return jnp.mean((jnp.tanh(x @ first + bias) @ second - y) ** 2)


def step(parameters: Parameters, x: jax.Array, y: jax.Array) -> tuple[Parameters, jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(parameters, x, y)
    return tuple(value - LEARNING_RATE * gradient for value, gradient in zip(parameters, gradients, strict=True)), loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", options.ranks)

    random = np.random.default_rng(0)
    parameters = tuple(
        jnp.asarray(random.normal(0, 0.3, shape), "f4") for shape in [(FEATURES, HIDDEN), (HIDDEN,), (HIDDEN,)]
    )
    x = random.normal(size=(options.steps, BATCH, FEATURES)).astype("f4")
    y = np.sin(x[..., 0]) + 0.5 * x[..., 1]

    # The batch is sharded and the parameters are not, so XLA's partitioner adds the all-reduces.
    mesh = jax.sharding.Mesh(jax.devices(), "data")
    shared, by_row = jax.NamedSharding(mesh, jax.P()), jax.NamedSharding(mesh, jax.P("data"))
    sharded_step = jax.jit(step, in_shardings=(shared, by_row, by_row), out_shardings=shared)

    with tempfile.TemporaryDirectory() as folder:
        iree_collectives.compile(sharded_step, parameters, x[0], y[0]).save(Path(folder, "step.vmfb"))
        command = [
            str(Path(sys.executable).with_name("run_rank")),
            "--module_filepath=step.vmfb",
            f"--steps={options.steps}",
        ]
        for index, value in enumerate(parameters):
            np.save(Path(folder, f"p{index}.npy"), value)
            command += [f"--arg=sharded=p{index}.npy", f"--result=sharded=p{index}.npy", f"--carry={index}:{index}"]
        np.save(Path(folder, "x.npy"), x)
        np.save(Path(folder, "y.npy"), y)
        command += ["--step-arg=sharded=x.npy", "--step-arg=sharded=y.npy", "--result=broadcast=loss.npy"]
        subprocess.run(command, cwd=folder, check=True)
        losses = np.load(Path(folder, "loss.npy"))

    _, expected = jax.lax.scan(
        lambda carried, batch: step(carried, *batch), parameters, (jnp.asarray(x), jnp.asarray(y))
    )
    print("step      ours       JAX")
    for index in sorted({*range(0, options.steps, max(options.steps // 5, 1)), options.steps - 1}):
        print(f"{index:4}  {losses[index]:8.5f}  {expected[index]:8.5f}")
    np.testing.assert_allclose(losses, expected, rtol=1e-3, atol=1e-5)


if __name__ == "__main__":
    main()
