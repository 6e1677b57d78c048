"""Writes StableHLO text, and beside it what NumPy computes for the same ops."""

import dataclasses
import itertools

import numpy as np
from checks import type_of

NUMPY = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "remainder": np.fmod,
}
COMPARISONS = {"EQ": np.equal, "NE": np.not_equal, "LT": np.less, "LE": np.less_equal, "GT": np.greater}


@dataclasses.dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: np.dtype

    @property
    def type(self):
        return type_of(self)

    @property
    def size(self):
        return int(np.prod(self.shape))


def names(values):
    return ", ".join(it.name for it in values)


def types(values):
    return ", ".join(it.type for it in values)


def array(numbers):
    return "array<i64" + (": " if len(numbers) else "") + ", ".join(map(str, numbers)) + ">"


class Block:
    """Each op adds a line, and a step that takes its operands from a dict of arrays and puts its results there."""

    def __init__(self, models=(), counter=None):
        self.counter, self.lines, self.steps, self.results = counter or itertools.count(), [], [], []
        self.parameters = [self.fresh(it.shape, it.dtype) for it in models]

    def fresh(self, shape, dtype):
        return Value(f"%v{next(self.counter)}", tuple(shape), np.dtype(dtype))

    def inner(self, models=()):
        return Block(models, self.counter)

    def run(self, known, arguments):
        known = known | dict(zip(self.parameters, arguments, strict=True))
        for step in self.steps:
            step(known)
        return [known[it] for it in self.results]

    def body(self, terminator):
        return "\n".join([*self.lines, f'"{terminator}"({names(self.results)}) : ({types(self.results)}) -> ()'])

    def region(self):
        parameters = ", ".join(f"{it.name}: {it.type}" for it in self.parameters)
        return f"{{ ^bb0({parameters}):\n{self.body('stablehlo.return')} }}"

    def function(self, name, result_attributes=""):
        parameters = ", ".join(f"{it.name}: {it.type}" for it in self.parameters)
        results = ", ".join(it.type + result_attributes for it in self.results)
        return f"func.func public @{name}({parameters}) -> ({results}) {{\n{self.body('func.return')}\n}}"

    def ops(self, name, operands, models, compute, attributes="", regions=()):
        """An op with results like `models`. `compute` gets all that is known, and the operands."""
        results = [self.fresh(it.shape, it.dtype) for it in models]
        bodies = "(" + ", ".join(it.region() for it in regions) + ")" if regions else ""
        signature = f"({types(operands)}) -> ({types(results)})"
        self.lines.append(
            f'{names(results)} = "stablehlo.{name}"({names(operands)}) {bodies} {{{attributes}}} : {signature}'
        )

        def step(known):
            found = compute(known, *(known[it] for it in operands))
            known.update((it, np.asarray(new, it.dtype)) for it, new in zip(results, found, strict=True))

        self.steps.append(step)
        return results

    def op(self, name, operands, compute, attributes=""):
        """An op with one result, whose type is that of what `compute` makes of ones."""
        model = np.asarray(compute(*(np.ones(it.shape, it.dtype) for it in operands)))
        return self.ops(name, operands, [model], lambda _, *given: [compute(*given)], attributes)[0]

    def constant(self, values, dtype="i4"):
        values = np.asarray(values, dtype)
        return self.op(
            "constant", [], lambda: values, f'value = dense<"0x{values.tobytes().hex()}"> : {type_of(values)}'
        )

    def full(self, like, number):
        return self.broadcast(self.constant(number, like.dtype), like.shape, [])

    def binary(self, name, x, y):
        return self.op(name, [x, y if isinstance(y, Value) else self.full(x, y)], NUMPY[name])

    def compare(self, direction, x, y):
        attributes = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
        return self.op(
            "compare", [x, y if isinstance(y, Value) else self.full(x, y)], COMPARISONS[direction], attributes
        )

    def select(self, choice, x, y):
        return self.op("select", [choice, x, y], np.where)

    def convert(self, x, dtype):
        return self.op("convert", [x], lambda x: x.astype(dtype))

    def barrier(self, x):
        return self.op("optimization_barrier", [x], lambda x: x)

    def iota(self, shape, axis):
        return self.op("iota", [], lambda: np.indices(shape, "i4")[axis], f"iota_dimension = {axis} : i64")

    def reshape(self, x, shape):
        return self.op("reshape", [x], lambda x: x.reshape(shape))

    def transpose(self, x, order):
        return self.op("transpose", [x], lambda x: x.transpose(order), f"permutation = {array(order)}")

    def reverse(self, x, axes):
        return self.op("reverse", [x], lambda x: np.flip(x, axes), f"dimensions = {array(axes)}")

    def broadcast(self, x, shape, axes):
        added = [axis for axis in range(len(shape)) if axis not in axes]
        attributes = f"broadcast_dimensions = {array(axes)}"
        return self.op("broadcast_in_dim", [x], lambda x: np.broadcast_to(np.expand_dims(x, added), shape), attributes)

    def slice(self, x, cuts):
        bounds = np.reshape([cut.indices(length) for cut, length in zip(cuts, x.shape, strict=True)], (-1, 3)).T
        attributes = "start_indices = {}, limit_indices = {}, strides = {}".format(*map(array, bounds))
        return self.op("slice", [x], lambda x: x[tuple(cuts)], attributes)

    def concatenate(self, pieces, axis):
        return self.op("concatenate", pieces, lambda *all: np.concatenate(all, axis), f"dimension = {axis} : i64")

    def dynamic_slice(self, x, starts, sizes):
        def compute(x, *starts):
            return x[clamped_window(x, starts, sizes)]

        return self.op("dynamic_slice", [x, *starts], compute, f"slice_sizes = {array(sizes)}")

    def update(self, x, part, starts):
        def compute(x, part, *starts):
            result = x.copy()
            result[clamped_window(x, starts, part.shape)] = part
            return result

        return self.op("dynamic_update_slice", [x, part, *starts], compute)

    def reduce(self, inputs, starts, axes, fold):
        """In row-major order."""
        kept = [axis for axis in range(len(inputs[0].shape)) if axis not in axes]
        shape = [inputs[0].shape[axis] for axis in kept]

        def compute(known, *operands):
            rows = [it.transpose(*sorted(axes), *kept).reshape(-1, *shape) for it in operands[: len(inputs)]]
            state = operands[len(inputs) :]
            for elements in zip(*rows, strict=True):
                state = fold.run({}, [*state, *elements])
            return state

        models = [np.empty(shape, it.dtype) for it in inputs]
        return self.ops("reduce", [*inputs, *starts], models, compute, f"dimensions = {array(axes)}", [fold])

    def window_sums(self, x, start, length, padding, *, skips_padding):
        """Along the only axis."""

        def compute(_, x, start):
            padded = np.pad(x, padding, constant_values=0 if skips_padding else start)
            return [np.lib.stride_tricks.sliding_window_view(padded, length).sum(1, "i4") + start]

        add = self.inner([start, start])
        add.results = [add.binary("add", *add.parameters)]
        attributes = f"window_dimensions = {array([length])}, padding = dense<{[list(padding)]}> : tensor<1x2xi64>"
        model = np.empty(x.size + sum(padding) - length + 1, x.dtype)
        return self.ops("reduce_window", [x, start], [model], compute, attributes, [add])[0]

    def case(self, index, branches):
        def compute(known, index):
            return branches[index if 0 <= index < len(branches) else -1].run(known, [])

        return self.ops("case", [index], branches[0].results, compute, regions=branches)

    def repeat(self, starts, condition, body):
        def compute(known, *state):
            while condition.run(known, state)[0]:
                state = body.run(known, state)
            return state

        return self.ops("while", starts, starts, compute, regions=[condition, body])


def clamped_window(x, starts, sizes):
    firsts = [
        min(max(int(start), 0), length - size) for start, length, size in zip(starts, x.shape, sizes, strict=True)
    ]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))
