"""Draws StableHLO modules that lean on the code generator's own decisions: what fuses, and what is overwritten.

Their values are 32-bit integers, which wrap, so NumPy's results are the only right ones. Floats appear only inside a
step, where nothing depends on how they are rounded.
"""

import math
import random

import numpy as np
from stablehlo_writer import Block

LENGTHS = [1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 70]
MOST_ELEMENTS = 5000
DEEPEST = 3
STEPS = []


def step(weight=1):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


class Draw:
    """The choices of one block, and the values that it can use."""

    def __init__(self, choose, block, around, is_from_jax, depth=0):
        self.choose, self.block, self.is_from_jax, self.depth = choose, block, is_from_jax, depth
        self.values = [*around, *block.parameters]

    def inner(self, models=()):
        return Draw(self.choose, self.block.inner(models), self.values, self.is_from_jax, self.depth + 1)

    def value(self):
        return self.values[-1] if self.choose.random() < 0.4 else self.choose.choice(self.values)

    def fit(self, x, shape):
        """Any array, as one of this shape."""
        if x.shape == tuple(shape):
            return x
        block, size = self.block, math.prod(shape)
        copies = -(-size // x.size)
        flat = block.reshape(block.broadcast(block.reshape(x, [-1]), [copies, x.size], [1]), [-1])
        return block.reshape(block.slice(flat, [slice(size)]), shape)

    def like(self, x):
        alike = [it for it in self.values if it.shape == x.shape]
        return self.choose.choice(alike) if self.choose.random() < 0.7 else self.fit(self.value(), x.shape)

    def index(self, limit):
        """A scalar that is known only at run time, and may be a little out of range."""
        spread = self.block.binary("and", self.fit(self.value(), ()), 0xFFFF)
        return self.block.binary("subtract", self.block.binary("remainder", spread, limit + 2), 1)

    def axes(self, x, fewest=0):
        rank = len(x.shape)
        return self.choose.sample(range(rank), self.choose.randint(min(fewest, rank), rank))

    def grow(self, count):
        for _ in range(count):
            function = self.choose.choice([it for it in STEPS if self.depth < DEEPEST or it not in NESTING])
            self.values += [it for it in function(self, self.value()) if it.size <= MOST_ELEMENTS]
        return self

    def finish(self, models):
        """Its results are new values, old ones, and often one value twice."""
        self.block.results = [self.like(it) if any(it.shape == v.shape for v in self.values) else it for it in models]
        self.block.results[0] = self.fit(self.values[-1], models[0].shape)
        return self.block


def draw_shape(choose):
    shape = [choose.choice(LENGTHS) for _ in range(choose.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))]
    return shape if math.prod(shape) <= MOST_ELEMENTS else draw_shape(choose)


def draw_array(choose, shape):
    return np.random.default_rng(choose.getrandbits(32)).integers(-1000, 1000, shape, "i4")


@step(weight=3)
def compute(draw, x):
    """Cheap ops are repeated for each reader, and a remainder is stored."""
    name = draw.choose.choice(["add", "subtract", "multiply", "xor", "maximum", "remainder", "remainder"])
    return [draw.block.binary(name, x, draw.choose.choice([97, 1009]) if name == "remainder" else draw.like(x))]


@step(weight=2)
def add_constant(draw, x):
    return [draw.block.binary("add", x, draw.block.constant(draw_array(draw.choose, x.shape)))]


@step(weight=2)
def reshape(draw, x):
    first = draw.choose.choice([it for it in range(1, x.size + 1) if x.size % it == 0])
    shapes = [(-1,), (first, -1), (*x.shape[:1], -1), (-1, *x.shape[-1:]), (*x.shape[1:], -1)]
    return [draw.block.reshape(x, draw.choose.choice(shapes))]


def view_and_inverse(draw, x):
    block, rank, kind = draw.block, len(x.shape), draw.choose.randrange(4)
    order, axes = draw.choose.sample(range(rank), rank), draw.axes(x, 1)
    if kind < 2:
        return block.transpose(x, order), lambda y: block.transpose(y, np.argsort(order).astype(int))
    if kind == 2:
        return block.reverse(x, axes), lambda y: block.reverse(y, axes)
    return reshape(draw, x)[0], lambda y: block.reshape(y, x.shape)


@step(weight=5)
def compute_in_a_view(draw, x):
    """The view is undone and its axes are joined, while what was computed may have other readers."""
    viewed, undo = view_and_inverse(draw, x)
    draw.values.append(viewed)
    [computed] = draw.choose.choice([compute, compute, compute_in_a_view_alone])(draw, viewed)
    [joined] = reshape(draw, undo(computed))
    return [computed, draw.block.binary("add", joined, 1)]


def compute_in_a_view_alone(draw, x):
    viewed, undo = view_and_inverse(draw, x)
    draw.values.append(viewed)
    return [undo(*compute(draw, viewed))]


@step(weight=2)
def cut_or_repeat(draw, x):
    block, choose = draw.block, draw.choose
    if not x.shape or choose.random() < 0.25:
        axis = choose.randint(0, len(x.shape))
        shape = [*x.shape[:axis], choose.randint(1, 4), *x.shape[axis:]]
        return [block.broadcast(x, shape, [it for it in range(len(shape)) if it != axis])]
    if choose.random() < 0.4:
        return [block.concatenate([x, *(draw.like(x) for _ in range(choose.randint(1, 5)))], draw.axes(x, 1)[0])]
    cuts = [slice(*sorted(choose.sample(range(length + 1), 2)), choose.choice([1, 1, 2])) for length in x.shape]
    return [block.slice(x, [choose.choice([cut, slice(None)]) for cut in cuts])]


@step(weight=3)
def update(draw, x):
    sizes = [draw.choose.choice([length, draw.choose.randint(1, length)]) for length in x.shape]
    part = draw.block.dynamic_slice(draw.like(x), [draw.index(length) for length in x.shape], sizes)
    draw.values.append(part)
    return [draw.block.update(x, draw.like(part), [draw.index(length) for length in x.shape])]


@step(weight=2)
def update_a_stack(draw, x):
    """As under `vmap`: one member's row is taken of what is computed from a stack, before or after that is updated."""
    block, shape = draw.block, (2, *x.shape)

    def stack():
        return block.concatenate([block.reshape(draw.like(x), (1, *x.shape)) for _ in range(2)], 0)

    def row(stacked):
        first = draw.choose.randrange(2)
        return block.reshape(block.slice(stacked, [slice(first, first + 1), *[slice(None)] * len(x.shape)]), x.shape)

    old, other = stack(), stack()
    sizes = [draw.choose.randint(1, length) for length in shape]
    part = block.dynamic_slice(other, [draw.index(length) for length in shape], sizes)
    new = block.update(old, part, [draw.index(length) for length in shape])
    return [row(new), row(block.binary("subtract", old, other))]


@step(weight=2)
def fold(draw, x):
    """Some of these neither commute nor associate."""
    start = draw.block.constant(draw.choose.choice([0, 0, 5]))
    body = draw.block.inner([start, start])
    old, new = body.parameters
    options = [
        lambda: body.binary(draw.choose.choice(["add", "xor", "maximum"]), old, new),
        lambda: body.binary("add", body.binary("multiply", old, 3), new),
        lambda: body.select(body.compare("LT", old, 1), new, old),
        lambda: body.select(body.compare("LT", old, new), body.binary("subtract", new, old), old),
    ]
    body.results = [draw.choose.choice(options)()]
    return draw.block.reduce([x], [start], draw.axes(x, 1), body)


@step(weight=3)
def find_best(draw, x):
    """Where the best is, among many ties and a few NaNs, by each of the rules that people write."""
    block, choose = draw.block, draw.choose
    keys = block.convert(block.binary("remainder", x, choose.choice([2, 7])), "f4")
    is_nan = block.compare("EQ", block.binary("remainder", x, choose.choice([5, 23, 10**9])), 3)
    keys = block.select(is_nan, block.full(keys, np.nan), keys)
    places = block.reshape(block.iota([x.size], 0), x.shape) if choose.random() < 0.7 else draw.like(x)
    starts = [block.constant(choose.choice([-np.inf, 0]), "f4"), block.constant(0)]
    body = block.inner(starts * 2)
    old_key, old_place, new_key, new_place = body.parameters
    if choose.random() < 0.5:
        # JAX's argmax.
        keeps_key = body.binary("or", body.compare("GT", old_key, new_key), body.compare("NE", old_key, old_key))
        is_earlier = body.binary("and", body.compare("EQ", old_key, new_key), body.compare("LT", old_place, new_place))
        keeps_place = body.binary("or", keeps_key, is_earlier)
        body.results = [body.select(keeps_key, old_key, new_key), body.select(keeps_place, old_place, new_place)]
    else:
        is_better = body.compare(choose.choice(["LT", "LE", "GT"]), old_key, new_key)
        body.results = [body.select(is_better, new_key, old_key), body.select(is_better, new_place, old_place)]
    return block.reduce([keys, places], starts, draw.axes(x, 1), body)[1:]


@step()
def cancel_equal_products(draw, x):
    """It adds 0, unless one of the products is rounded and the other is not."""
    block = draw.block
    inexact = block.binary("multiply", block.convert(x, "f4"), 0.3)
    left, right = (block.binary("multiply", it, it) for it in (inexact, block.barrier(inexact)))
    return [block.binary("add", x, block.convert(block.compare("NE", block.binary("subtract", left, right), 0), "i4"))]


@step()
def sum_windows(draw, x):
    start, length = draw.block.constant(draw.choose.choice([0, 5])), draw.choose.randint(1, 3)
    padding = length - 1, draw.choose.randint(1, 2)
    return [draw.block.window_sums(draw.block.reshape(x, [-1]), start, length, padding, skips_padding=draw.is_from_jax)]


@step()
def scan_unaligned_bytes(draw, x):
    """A kernel reads words that start at any byte of a stored array."""
    block, skipped = draw.block, draw.choose.randint(1, 3)
    flat = block.concatenate([block.reshape(x, [-1]), block.constant([7])], 0)
    record = block.barrier(block.reshape(block.op("bitcast_convert", [flat], as_bytes), [-1]))
    shifted = block.reshape(block.slice(record, [slice(skipped, skipped + 4 * x.size)]), [-1, 4])
    words = block.op("bitcast_convert", [shifted], lambda it: it.copy().view("i4")[:, 0])
    return [block.window_sums(words, block.constant(0), x.size, (x.size - 1, 0), skips_padding=True)]


def as_bytes(words):
    return words.copy().view("u1").reshape(-1, 4)


def carried(draw, x):
    return [x, *draw.choose.choices(draw.values, k=draw.choose.randrange(4))]


@step(weight=3)
def branch(draw, x):
    models, count = carried(draw, x), draw.choose.randint(1, 3)
    branches = [draw.inner().grow(draw.choose.randint(0, 2)).finish(models) for _ in range(count)]
    return draw.block.case(draw.index(count), branches)


@step()
def else_ifs(draw, x):
    models, chosen = [x, *carried(draw, x)], draw.index(20)

    def chain(outer, links):
        taken, rest = outer.inner(), outer.inner()
        taken.values += compute(taken, x)
        rest.block.results = chain(rest, links - 1) if links else models
        index = outer.block.convert(outer.block.compare("NE", chosen, links), "i4")
        return outer.block.case(index, [taken.finish(models), rest.block])

    return chain(draw, draw.choose.choice([2, 5, 20]))


@step(weight=3)
def loop(draw, x):
    trips = draw.index(3) if draw.choose.random() < 0.5 else draw.block.constant(draw.choose.randint(0, 3))
    starts = [*carried(draw, x), draw.block.constant(0)]
    condition = draw.block.inner(starts)
    condition.results = [condition.compare("LT", condition.parameters[-1], trips)]
    body = draw.inner(starts).grow(draw.choose.randint(0, 3)).finish(starts[:-1])
    body.results.append(body.binary("add", body.parameters[-1], 1))
    return draw.block.repeat(starts, condition, body)[:-1]


NESTING = (branch, else_ifs, loop)


def draw_module(seed):
    """Its text, its arguments, and each function's results by its name."""
    choose = random.Random(seed)
    arguments = [draw_array(choose, draw_shape(choose)) for _ in range(choose.randint(1, 3))]
    is_from_jax, functions, expected = choose.random() < 0.5, [], {}
    for name in ["main", "second", "third"][: choose.randint(1, 3)]:
        draw = Draw(choose, Block(arguments), [], is_from_jax).grow(choose.randint(2, 6))
        draw.block.results = [draw.values[-1], *choose.choices(draw.values, k=choose.randint(1, 4))]
        functions.append(draw.block.function(name, ' {jax.result_info = ""}' if is_from_jax else ""))
        expected[name] = draw.block.run({}, arguments)
    return "\n".join(functions), arguments, expected
