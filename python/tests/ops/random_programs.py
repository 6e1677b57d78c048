"""Draws small JAX programs. A program makes its choices from its seed while it is traced.

Floats hold small integers, so every step is exact and no rounding can change an index or a branch. What is
not exact, such as a sine or a gradient, only ever becomes a result.
"""

import dataclasses
import math
import random
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

NAMES = "float32 float32 float32 int32 int32 float64 bfloat16 float16 int8 int16 int64 uint8 uint16 uint32 uint64 bool"
TYPES = [jnp.dtype(name) for name in [*NAMES.split(), "complex64", "complex128"]]
INDEX_TYPES = ["int32", "int32", "int32", "int64", "int8", "uint8", "uint32"]
LENGTHS = [1, 2, 2, 3, 4, 4, 5, 6, 8, 8, 17, 36]
MOST_ELEMENTS = 3000
STEPS, SHARDING_STEPS = [], []


def step(function=None, *, ranks=range(1, 5), is_real=False, grows=False, weight=1, among=STEPS):
    """Registers a step. One that `grows` its values gets small ones, so that they stay exact."""
    if function is None:
        return partial(step, ranks=ranks, is_real=is_real, grows=grows, weight=weight, among=among)
    among.extend([(function, ranks, is_real, grows)] * weight)
    return function


@dataclasses.dataclass(frozen=True)
class Setting:
    """What a program is drawn from, and where it runs. Without a mesh it is the same program on one device."""

    steps: Sequence
    devices: int = 1
    mesh: jax.sharding.Mesh | None = None
    # It may give a value a sharding.
    constrain: Callable = lambda value: value

    def on_each_device(self, function, x):
        """`function` takes a row of `x`, and the name of the axis that the rows lie along."""
        if self.mesh is None:
            return jax.vmap(lambda row: function(row, "rows"), axis_name="rows")(x)
        names = self.mesh.axis_names
        specs = {"in_specs": jax.P(names), "out_specs": jax.P(names), "check_vma": False}
        return jax.shard_map(lambda rows: function(rows[0], names)[None], mesh=self.mesh, **specs)(x)


def draw_arguments(choose):
    numbers = np.random.default_rng(choose.getrandbits(32))

    def array():
        shape, dtype = draw_shape(choose), choose.choice(TYPES)
        values = numbers.integers(0 if dtype.kind in "ub" else -4, 2 if dtype.kind == "b" else 5, (2, *shape))
        return np.asarray(values[0] + 1j * values[1] if dtype.kind == "c" else values[0]).astype(dtype)

    return [array() for _ in range(choose.randint(1, 3))]


def draw_shape(choose):
    shape = [choose.choice(LENGTHS) for _ in range(choose.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))]
    return shape if math.prod(shape) <= MOST_ELEMENTS else draw_shape(choose)


def fit(x, shape, dtype):
    """Any array, as one of this shape and type."""
    if x.dtype.kind == "c" and jnp.dtype(dtype).kind != "c":
        x = x.real + x.imag
    if x.shape != tuple(shape):
        x = jnp.resize(x, tuple(shape)) if x.size else jnp.zeros(shape, x.dtype)
    return x.astype(dtype)


def small(x):
    """Floats within 2, so that a sum of many products is exact in bf16 too. Integers may wrap."""
    if x.dtype.kind == "c":
        return lax.complex(small(x.real), small(x.imag))
    return jnp.clip(x, -2, 2) if jnp.issubdtype(x.dtype, jnp.floating) else x


class Draw(random.Random):
    """The choices of one region of a program, and the values that it has so far."""

    def __init__(self, seed, values, setting, depth=0):
        super().__init__(seed)
        self.values, self.setting, self.depth, self.names = list(values), setting, depth, []

    def value(self):
        return self.values[-1] if self.random() < 0.5 else self.choice(self.values)

    def like(self, x, shape=None):
        return fit(self.choice(self.values), x.shape if shape is None else shape, x.dtype)

    def axis(self, x):
        return self.randrange(x.ndim)

    def indices(self, shape, length):
        """They are computed or constant, and some are out of range on either side."""
        dtype = self.choice(INDEX_TYPES)
        if self.random() < 0.25:
            listed = [self.randint(-2, length + 1) for _ in range(math.prod(shape))]
            return jnp.asarray(np.reshape(listed, shape).astype(dtype))
        spread = fit(small(self.choice(self.values)), shape, "int32") + jnp.arange(math.prod(shape)).reshape(shape)
        return ((spread + self.randrange(9)) % (length + 4) - 2).astype(dtype)

    def flag(self):
        return fit(self.choice(self.values), (), "int32") % 2 == self.randrange(2)

    def grow(self, count):
        while count:
            (function, ranks, is_real, grows), x = self.choice(self.setting.steps), self.value()
            if x.ndim not in ranks or (is_real and x.dtype.kind in "bc") or (function in NESTING and self.depth > 1):
                continue
            results = function(self, small(x) if grows else x)
            kept = [it for it in jax.tree.leaves(results) if 0 < it.size <= MOST_ELEMENTS and it.ndim <= 4]
            self.values += [self.setting.constrain(it) if self.random() < 0.1 else it for it in kept]
            self.names.append(function.__name__)
            count -= 1
        return self

    def body(self):
        """A function from some values to new ones of the same types, which may use those around it."""
        seed, around = self.random(), self.sample(self.values, 1)

        def body(carried, *more):
            inner = Draw(seed, [*around, *more, *carried], self.setting, self.depth + 1)
            inner.grow(inner.randint(1, 2))
            kept = [
                inner.choice([it for it in inner.values if (it.shape, it.dtype) == (old.shape, old.dtype)] or [old])
                for old in carried
            ]
            return [fit(inner.values[-1], carried[0].shape, carried[0].dtype), *kept[1:]]

        return body

    def carried(self, x):
        return [x, *self.choices(self.values, k=self.randrange(3))]


ANY_RANK = range(5)


@step(ranks=ANY_RANK, grows=True, weight=2)
def arithmetic(draw, x):
    options = [jnp.add, jnp.multiply] + [jnp.subtract] * (x.dtype.kind != "b")
    if x.dtype.kind in "iu":
        options += [lax.div, lax.rem, jnp.bitwise_xor, lax.shift_left, lax.shift_right_arithmetic]
    return draw.choice(options)(x, small(draw.like(x)))


@step(ranks=ANY_RANK, is_real=True)
def choose(draw, x):
    other = draw.like(x)
    return draw.choice([jnp.maximum, jnp.minimum, jnp.less, jnp.equal, lambda a, b: jnp.where(a > 1, a, b)])(x, other)


@step(ranks=ANY_RANK, grows=True)
def convert(draw, x):
    # Wide integers would round.
    return fit(x % 7 if x.dtype.kind in "iu" and x.dtype.itemsize > 1 else x, x.shape, draw.choice(TYPES))


@step
def transpose(draw, x):
    return x.transpose(draw.sample(range(x.ndim), x.ndim))


@step
def reshape(draw, x):
    first = draw.choice([it for it in range(1, x.size + 1) if x.size % it == 0])
    return x.reshape(draw.choice([(-1,), (first, -1), (first, 1, -1), (*x.shape[1:], -1)]))


@step(ranks=range(4))
def broadcast(draw, x):
    shape = list(x.shape)
    shape.insert(axis := draw.randint(0, x.ndim), draw.randint(1, 4))
    return jnp.broadcast_to(jnp.expand_dims(x, axis), shape)


@step(weight=2)
def slice_(draw, x):
    def cut(length):
        start, end = sorted(draw.sample(range(length + 1), 2))
        return draw.choice([slice(None), start, slice(start, end, draw.randint(1, 3)), slice(end - 1, None, -2)])

    return x[tuple(map(cut, x.shape))]


@step
def flip_or_roll(draw, x):
    axis = draw.axis(x)
    shift = draw.choice([draw.randint(-3, 3), draw.indices((), 5).astype("int32")])
    return draw.choice([lambda: jnp.flip(x, axis), lambda: jnp.roll(x, shift, axis)])()


@step
def concatenate(draw, x):
    return jnp.concatenate(draw.sample([x, x, draw.like(x), jnp.ones_like(x)], draw.randint(2, 3)), draw.axis(x))


@step
def pad(draw, x):
    if draw.random() < 0.3:
        return jnp.pad(x, [(draw.randrange(3), draw.randrange(3)) for _ in x.shape], draw.choice(["edge", "wrap"]))
    edges = [(draw.randint(-(length > 1), 2), draw.randrange(3), draw.choice([0, 0, 1])) for length in x.shape]
    return lax.pad(x, draw.choice([jnp.zeros((), x.dtype), draw.like(x, ())]), edges)


@step(weight=2)
def take(draw, x):
    axis, mode = draw.axis(x), draw.choice(["clip", "fill"])
    fill = {"fill_value": 1} if mode == "fill" else {}
    if draw.random() < 0.4:
        shape = [draw.randint(1, 4) if it == axis else length for it, length in enumerate(x.shape)]
        return jnp.take_along_axis(x, draw.indices(shape, x.shape[axis]), axis, mode=mode, **fill)
    return jnp.take(x, draw.indices(draw.choice([(), (4,), (2, 3)]), x.shape[axis]), axis, mode=mode, **fill)


def draw_index(draw, x):
    """A NumPy index, with arrays on some axes."""
    shape = draw.choice([(), (4,), (6,), (2, 3)])
    options = [lambda _: slice(None), lambda length: slice(length // 2, None), partial(draw.indices, shape)]
    return tuple(draw.choices(options, [2, 1, 3])[0](length) for length in x.shape)


@step
def index(draw, x):
    return x[draw_index(draw, x)]


@step(grows=True, weight=3)
def scatter(draw, x):
    at, mode = draw_index(draw, x), draw.choice(["drop", "clip"])
    name = draw.choice(
        ["set", "add"] + ["min", "max"] * (x.dtype.kind != "c") + ["mul", "apply"] * (x.dtype.kind in "iu")
    )
    if name == "apply":
        return x.at[at].apply(lambda it: it * 3 + 1, mode=mode)
    # Which of two updates to one place wins is not specified, so they are equal.
    shape = () if name == "set" else jax.eval_shape(lambda it: it[at], x).shape
    return getattr(x.at[at], name)(small(draw.like(x, shape)), mode=mode)


@step(weight=3)
def window(draw, x):
    sizes = [draw.choice([length, draw.randint(1, length)]) for length in x.shape]

    def starts():
        return [draw.indices((), length).astype("int32") for length in x.shape]

    part = lax.dynamic_slice(x, starts(), sizes)
    if draw.random() < 0.3:
        return part
    return lax.dynamic_update_slice(
        x, draw.choice([part, part[::-1], draw.like(part), x[tuple(map(slice, sizes))]]), starts()
    )


@step(ranks=range(2, 5))
def batched(draw, x):
    body = draw.body()
    return jax.vmap(lambda *row: body(row))(x, draw.like(x))


@step(grows=True, weight=2)
def reduce(draw, x):
    axes, is_complex = draw.sample(range(x.ndim), draw.randint(1, x.ndim)), x.dtype.kind == "c"
    options = [partial(jnp.sum, dtype=accumulator(x))] + [jnp.max, jnp.min, jnp.any, jnp.all] * (not is_complex)
    return draw.choice(options)(x, tuple(axes))


def accumulator(x):
    return "float32" if x.dtype.name in ("bfloat16", "float16") else "int32" if x.dtype.kind == "b" else x.dtype


@step(is_real=True)
def argmax(draw, x):
    return draw.choice([jnp.argmax, jnp.argmin])(x, draw.axis(x))


@step(is_real=True, grows=True)
def cumulative(draw, x):
    def recurrence(x, axis, reverse):
        return lax.associative_scan(jnp.maximum, x, reverse, axis)

    return draw.choice([lax.cumsum, lax.cumsum, lax.cummax, lax.cummin, recurrence])(
        x, draw.axis(x), draw.random() < 0.4
    )


@step(is_real=True)
def sort(draw, x):
    if draw.random() < 0.3:
        # The order of -0 and +0 depends on simplifications that XLA may make.
        return lax.top_k(jnp.where(x == 0, 0, x), draw.randint(1, x.shape[-1]))
    if draw.random() < 0.5:
        return jnp.argsort(x, draw.axis(x), descending=draw.random() < 0.5)
    return lax.sort([x, draw.like(x), draw.like(x)], draw.axis(x), num_keys=draw.randint(1, 2))


@step(is_real=True, grows=True)
def pool(draw, x):
    lengths, strides = (
        [draw.randint(1, min(3, length)) if draw.random() < 0.6 else 1 for length in x.shape] for _ in "ab"
    )
    limits = (
        (-np.inf, np.inf) if jnp.issubdtype(x.dtype, jnp.floating) else (jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max)
    )
    start, fold = draw.choice([(0, lax.add), (limits[0], lax.max), (limits[1], lax.min)])
    return lax.reduce_window(x, np.array(start, x.dtype), fold, lengths, strides, draw.choice(["SAME", "VALID"]))


@step(grows=True, weight=2)
def product(draw, x):
    contracted, *others = draw.sample(range(x.ndim), x.ndim)
    batch = others[: draw.randrange(2)]
    shape = [x.shape[axis] for axis in [*batch, contracted]] + draw.choice([[], [1], [3], [8]])
    order = draw.sample(range(len(shape)), len(shape))
    y = small(draw.like(x, [shape[axis] for axis in order]))
    axes = ([contracted], [order.index(len(batch))]), (batch, [order.index(0)] * len(batch))
    return lax.dot_general(x, y, axes, preferred_element_type=draw.choice([None, None, accumulator(x)]))


@step(ranks=[3, 4], is_real=True, grows=True, weight=2)
def convolve(draw, x):
    x, spatial = x.astype(accumulator(x)), range(x.ndim - 2)
    groups = draw.choice([1, 1, x.shape[1]])
    kernel = small(
        draw.like(x, [groups * draw.randint(1, 2), x.shape[1] // groups, *(draw.randint(1, 3) for _ in spatial)])
    )
    strides, spacing, dilation = ([draw.choice([1, 1, 2]) for _ in spatial] for _ in "abc")
    padding = [(draw.randrange(3), draw.randrange(3)) for _ in spatial]
    return lax.conv_general_dilated(x, kernel, strides, padding, spacing, dilation, feature_group_count=groups)


@step(ranks=ANY_RANK, weight=2)
def loop(draw, x):
    body, trips = draw.body(), draw.choice([0, 1, 3, draw.indices((), 1).astype("int8"), draw.flag().astype("int32")])
    if draw.random() < 0.5:
        return lax.fori_loop(0, trips, lambda trip, carried: body(carried, trip), draw.carried(x))
    return lax.while_loop(lambda it: it[0] > 0, lambda it: (it[0] - 1, body(it[1])), (trips, draw.carried(x)))[1]


@step
def scan(draw, x):
    body = draw.body()

    def advance(carried, row):
        return body(carried, row), carried[0]

    return lax.scan(advance, draw.carried(x[0]), x[:5], reverse=draw.random() < 0.3)


@step(ranks=ANY_RANK, weight=2)
def branch(draw, x):
    bodies = draw.sample([draw.body(), draw.body(), list], 3)
    if draw.random() < 0.6:
        return lax.cond(draw.flag(), *bodies[:2], draw.carried(x))
    return lax.switch(draw.indices((), 2).astype("int32"), bodies, draw.carried(x))


def draw_windows(draw, lengths):
    """For each axis: a length, a stride, a padding that may be negative, and dilations of the array and the window."""

    def window(length):
        size, stride, spacing, dilation = (draw.choice(it) for it in ([1, 2, 3, 5], [1, 2, 3], [1, 1, 1, 2], [1, 1, 2]))
        low, high, spaced = draw.randint(-2, 3), draw.randint(-2, 3), (length - 1) * spacing + 1
        fits = spaced + min(low, 0) + min(high, 0) > 0 and spaced + low + high > (size - 1) * dilation
        return (size, stride, (low, high), spacing, dilation) if fits else window(length)

    return zip(*(window(it) if draw.random() < 0.7 else (1, 1, (0, 0), 1, 1) for it in lengths), strict=True)


@step(ranks=[1, 2], is_real=True, grows=True, weight=5, among=SHARDING_STEPS)
def slide(draw, x):
    x = draw.setting.constrain(x.astype("float32"))
    return lax.reduce_window(x, np.float32(0), lax.add, *draw_windows(draw, x.shape))


@step(ranks=[1, 2], is_real=True, grows=True, weight=4, among=SHARDING_STEPS)
def correlate(draw, x):
    sizes, *geometry = draw_windows(draw, x.shape)
    x = draw.setting.constrain(x.astype("float32"))[None, None]
    return lax.conv_general_dilated(x, small(draw.like(x, (1, 1, *sizes))), *geometry)[0, 0]


@step(is_real=True, grows=True, weight=3, among=SHARDING_STEPS)
def unpool(draw, x):
    sizes, strides = ([draw.randint(1, min(3, length)) for length in x.shape] for _ in "ab")
    x = draw.setting.constrain(x.astype("float32"))
    pooled, spread = jax.vjp(lambda x: lax.reduce_window(x, -np.inf, lax.max, sizes, strides, "SAME"), x)
    return spread(small(draw.like(pooled)))


@step(ranks=ANY_RANK, is_real=True, grows=True, weight=24, among=SHARDING_STEPS)
def collective(draw, x):
    """Alone, or in a loop or a branch that each device runs."""
    count = draw.setting.devices
    order = draw.sample(range(count), count)
    exchange = draw.choice(
        [
            lax.psum,
            lax.pmax,
            lambda row, name: lax.all_gather(row, name)[order[0]],
            lambda row, name: jnp.broadcast_to(lax.psum_scatter(row, name), row.shape),
            lambda row, name: lax.all_to_all(row, name, 0, 0),
            lambda row, name: lax.ppermute(row, name, list(enumerate(order))),
            lambda row, name: row + lax.axis_index(name).astype(row.dtype),
        ]
    )
    trips, form = draw.randint(0, 3), draw.choice(["alone", "loop", "branch"])

    def each(row, name):
        def once(row):
            return exchange(small(row), name)

        if form == "branch":
            return lax.cond(lax.psum((row > 0).sum(), name) % 2 == 0, once, jnp.flip, row)
        return lax.fori_loop(0, trips, lambda _, row: once(row), row) if form == "loop" else once(row)

    return draw.setting.on_each_device(each, fit(x, (count, count, draw.choice([1, 3, 40])), x.dtype))


NESTING = (batched, loop, scan, branch)
SHARDING_STEPS += STEPS + [it for it in STEPS if it[0] in NESTING[1:]] * 3
INEXACT = [jnp.sin, jnp.tanh, jnp.exp, jnp.expm1, lambda x: x**x, lambda x: jnp.fft.fft(x.ravel()), lambda x: x / 3]


def program(seed, setting, *arguments):
    """The exact results, and the inexact ones."""
    draw = Draw(seed, arguments, setting)
    draw.grow(draw.randint(2, 5))
    exact = [draw.values[-1], *draw.choices(draw.values, k=2)]
    x = small(fit(draw.value(), draw.choice(draw.values).shape, draw.choice(["float32", "float64"])))
    if draw.random() < 0.6:
        return exact, [draw.choice(INEXACT)(x)] * draw.randrange(2)

    def loss(x):
        y = Draw(seed + 1, [*arguments, x, x], setting, depth=2).grow(2).values[-1]
        y = fit(y, y.shape, x.dtype)
        return jnp.sum(y * (jnp.arange(y.size) % 3 + 1).reshape(y.shape))

    return exact, [jax.grad(loss)(x)]
