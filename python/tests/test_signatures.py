"""What `compile` takes besides arrays by position: keys, keywords, static arguments and the user's classes."""

import collections
import dataclasses
import functools

import jax
import numpy as np
import pytest
from conftest import IS_X86, REPOSITORY

import iree_collectives

X, KEY = np.arange(4, dtype="f4"), jax.random.key(3)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Draw:
    values: jax.Array
    key: jax.Array


@functools.partial(jax.jit, static_argnums=1, static_argnames="mode")
def draw(key, count, unused_key, *, shift, mode):
    key, used = jax.random.split(key)
    return Draw(jax.random.bernoulli(used, shape=(count,)) + {"up": shift, "down": -shift}[mode], key)


@pytest.fixture(scope="module")
def module():
    return iree_collectives.compile(draw, KEY, 4, KEY, shift=X, mode="down")


def assert_drawn(values, key):
    expected = draw(KEY, 4, KEY, shift=X, mode="down")
    np.testing.assert_array_equal(values, expected.values)
    assert key == expected.key


def test_a_call_is_spelled_as_jaxs_or_without_its_static_arguments(module):
    assert_drawn(**vars(module(KEY, 4, KEY, shift=X, mode="down")))
    with module.session() as session:
        assert_drawn(**vars(session(KEY, KEY, shift=session.put("shift", X))))


def test_a_keys_data_stands_for_it(module):
    data = np.asarray(jax.random.key_data(KEY))
    found = module(data, data, shift=X)
    assert_drawn(found.values, jax.random.wrap_key_data(found.key))


def test_a_call_that_differs_from_the_compiled_one_is_refused(module):
    with pytest.raises(ValueError, match="argument mode is 'up', but it is static, and was compiled as 'down'"):
        module(KEY, KEY, shift=X, mode="up")
    with pytest.raises(ValueError, match="argument 1 is 5, but it is static"):
        module(KEY, 5, KEY, shift=X)
    with pytest.raises(TypeError, match=r"takes the keywords \['shift'\], but was given \['shifts'\]"):
        module(KEY, KEY, shifts=X)
    with pytest.raises(TypeError, match="is a key of rbg, expected one of threefry2x32"):
        module(jax.random.key(0, impl="rbg"), KEY, shift=X)


def stored(name):
    """The file that an earlier release wrote, if its code runs here."""
    return [REPOSITORY / "tests/stored" / name] if IS_X86 else []


def test_load_restores_the_users_classes(module, tmp_path):
    module.save(tmp_path / "draw.vmfb")
    for path in (tmp_path / "draw.vmfb", *stored("pytrees_2.vmfb")):
        assert_drawn(**vars(iree_collectives.load(path, results_like=Draw(0, 0))(KEY, 4, KEY, shift=X)))
        assert_drawn(*iree_collectives.load(path)(KEY, KEY, shift=X, mode="down"))
    with pytest.raises(ValueError, match="results_like has the leaves"):
        iree_collectives.load(path, results_like=[0, 0, 0])


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: jax.Array
    scale: object = dataclasses.field(metadata={"static": True})


Point, Swapped = collections.namedtuple("Point", "x y"), collections.namedtuple("Swapped", "y x")


def scaled(layers, terms, point):
    return layers["first"].weights * layers["first"].scale + terms["a"] - terms["b"] + point.x - 2 * point.y


def arguments_of_scaled(scale=2, order="ab", point=Point):
    terms = collections.OrderedDict((name, {"a": 5 * X, "b": X}[name]) for name in order)
    return {"first": Layer(X, scale)}, terms, point(x=X, y=3 * X)


def test_another_static_part_of_a_pytree_is_refused(tmp_path):
    compiled = iree_collectives.compile(scaled, *arguments_of_scaled())
    compiled.save(tmp_path / "scaled.vmfb")
    loaded = map(iree_collectives.load, (tmp_path / "scaled.vmfb", *stored("pytrees_3.vmfb")))
    for module in compiled, *loaded:
        np.testing.assert_array_equal(module(*arguments_of_scaled()), X)
        np.testing.assert_array_equal(module({"first": (X,)}, (5 * X, X), (X, 3 * X)), X)
        with pytest.raises(TypeError, match=r"argument 0\['first'\] is a Layer with the static part \(10,\), .*\(2,\)"):
            module(*arguments_of_scaled(scale=10))
        with pytest.raises(TypeError, match="argument 1 is a OrderedDict"):
            module(*arguments_of_scaled(order="ba"))
        with pytest.raises(TypeError, match="argument 2 is a Swapped"):
            module(*arguments_of_scaled(point=Swapped))


def test_a_loaded_module_knows_a_static_function_only_by_its_name(tmp_path):
    def saved(function):
        module = iree_collectives.compile(lambda layer: layer.scale(layer.weights), Layer(X, function))
        np.testing.assert_array_equal(module(Layer(X, function)), -X)
        module.save(tmp_path / "applied.vmfb")
        return iree_collectives.load(tmp_path / "applied.vmfb")

    by_name = saved(jax.lax.neg)
    np.testing.assert_array_equal(by_name(Layer(X, jax.lax.neg)), -X)
    with pytest.raises(TypeError, match="compile it again"):
        by_name(Layer(X, jax.lax.abs))
    with pytest.raises(TypeError, match="static part was not saved"):
        saved(lambda x: -x)(Layer(X, lambda x: x))


@pytest.mark.skipif(not IS_X86, reason="no release wrote that format on Arm")
def test_pytrees_of_format_1_open():
    found = iree_collectives.load(*stored("pytrees_1.vmfb"))({"a": X, "b": [X]})
    np.testing.assert_array_equal(found["sum"], 2 * X)
