"""Single ops whose shapes, axes and types a seed draws, each with SciPy's or NumPy's own way of doing it."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

Random = np.random.Generator
REALS, NUMBERS = ["f4", "f8"], ["f4", "f8", "c8", "c16"]


class Op(NamedTuple):
    name: str
    function: Callable[..., Any]
    peer: Callable[..., Any]
    arguments: list[Any]


def _lengths(random: Random, rank: int, elements: float) -> list[int]:
    """Thin and square shapes are alike likely."""
    return [max(2, round(elements**share)) for share in random.dirichlet([1] * rank)]


def _normal(random: Random, shape: list[int], dtype: str) -> Any:
    real, imaginary = random.standard_normal([2, *shape])
    return (real + 1j * imaginary if dtype.startswith("c") else real).astype(dtype)


def _array(random: Random, types: list[str], ranks: int = 3) -> Any:
    shape = _lengths(random, int(random.integers(ranks)) + 1, 10 ** random.uniform(4, 6))
    return _normal(random, shape, random.choice(types))


def _one_of(random: Random, choices: dict[str, tuple[Any, Any]], *arguments: Any) -> Op:
    name = random.choice(list(choices))
    return Op(name, *choices[name], list(arguments))


def product(random: Random) -> Op:
    spec = random.choice(["ij,jk->ik", "ij,kj->ik", "ji,jk->ik", "ij,j->i", "bij,bjk->bik", "ijb,jkb->ikb"])
    axes, dtype = sorted(set(spec) - set(",->")), random.choice(NUMBERS)
    lengths = dict(zip(axes, _lengths(random, len(axes), 10 ** random.uniform(5, 6.5)), strict=True))
    operands = [_normal(random, [lengths[axis] for axis in it], dtype) for it in spec.split("->")[0].split(",")]
    return Op(spec, partial(jnp.einsum, spec), partial(np.einsum, spec, optimize=True), operands)


def along_an_axis(random: Random) -> Op:
    x = _array(random, REALS)
    axis, name = random.integers(x.ndim), random.choice(["sum", "argmax", "std", "cumsum", "sort", "argsort"])
    return Op(f"{name} {axis}", partial(getattr(jnp, name), axis=axis), partial(getattr(np, name), axis=axis), [x])


def function(random: Random) -> Op:
    x = _array(random, NUMBERS, 1)
    choices = {name: (getattr(jnp, name), getattr(np, name)) for name in ["exp", "log", "sqrt", "sin", "tanh"]}
    choices |= {"power": (lambda x: x**1.3,) * 2, "quotient": (lambda x: (x - 1) / (x + 9),) * 2}
    if x.dtype.kind == "c":
        return _one_of(random, choices, x)
    choices |= {
        it: (getattr(jax.scipy.special, it), getattr(scipy.special, it)) for it in ["gammaln", "digamma", "erf"]
    }
    return _one_of(random, choices, abs(4 * x))


def transform(random: Random) -> Op:
    x, workers = _array(random, REALS), len(os.sched_getaffinity(0))
    x = np.resize(x, [scipy.fft.next_fast_len(it) for it in x.shape])
    names = ["fft", "rfft", "fftn", "rfftn"]
    return _one_of(
        random, {it: (getattr(jnp.fft, it), partial(getattr(scipy.fft, it), workers=workers)) for it in names}, x
    )


def factorization(random: Random) -> Op:
    n = round(2 ** random.uniform(1.5, 9.5))
    a = _normal(random, [math.ceil(3e6 / (n + 5) ** 3), n, n], random.choice(NUMBERS))
    a += a.mT.conj() + 4 * n * np.eye(n, dtype=a.dtype)
    choices = {
        "cholesky": (jnp.linalg.cholesky, partial(scipy.linalg.cholesky, lower=True, check_finite=False)),
        "inverse": (jnp.linalg.inv, np.linalg.inv),
        "qr": (lambda a: jnp.linalg.qr(a)[0], lambda a: np.linalg.qr(a)[0]),
        "eigenvalues": (jnp.linalg.eigvalsh, np.linalg.eigvalsh),
    }
    return _one_of(random, choices, a)


def upsampling(random: Random) -> Op:
    step, x = int(random.choice([2, 3, 8])), _array(random, REALS, 1)
    taps = _normal(random, [step * int(random.integers(2, 9))], x.dtype.str[1:])

    def upsample(x: jax.Array, taps: jax.Array) -> jax.Array:
        return lax.conv_general_dilated(x[None, None], taps[None, None, ::-1], [1], [(len(taps) - 1,) * 2], [step])[
            0, 0
        ]

    return Op(f"upsampling by {step}", upsample, lambda x, taps: scipy.signal.upfirdn(taps, x, step), [x, taps])


KINDS = [product, along_an_axis, function, transform, factorization, upsampling]


def draw(seed: int, number: int) -> tuple[str, Op]:
    kind = KINDS[number % len(KINDS)]
    return kind.__name__, kind(np.random.default_rng([seed, number]))
