"""What JAX's objects say of themselves. jaxlib aborts when a plugin lacks a function that it takes for granted."""

import json

from conftest import on_ranks

SCRIPT = """
import json, os, jax, jax.extend, numpy as np
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
x = jax.device_put(np.arange(4, dtype="f4"), rows)
compiled = jax.jit(lambda x: (x.sum(), x + 1)).lower(x).compile()
executable, device = compiled.runtime_executable(), jax.devices()[0]
subjects = dict(compiled=compiled, executable=executable, array=x, shard=x.addressable_data(0), device=device)
subjects |= dict(memory=device.default_memory(), client=device.client)
failed = []
for kind, subject in subjects.items():
    for name in [name for name in dir(subject) if not name.startswith(("_", "delete", "defragment"))]:
        try:
            callable(answer := getattr(subject, name)) and answer()
        except Exception:
            failed.append(f"{kind}.{name}")
answers = [
    "all-reduce" in compiled.as_text(),
    [str(it.spec) for it in [*compiled.input_shardings[0], *compiled.output_shardings]],
    [it.id for it in executable.local_devices()],
    [device.process_index, device.default_memory().kind, device.client.device_count()],
    [x.is_ready(), x.on_device_size_in_bytes(), x.addressable_data(1).tolist()],
    [it.tolist() for it in compiled(x)],
    jax.config.jax_platforms == os.environ["JAX_PLATFORMS"],
]
jax.extend.backend.clear_backends()
print(json.dumps([failed, answers + [float(jax.numpy.ones(3).sum())]]))
"""
# Each of these raises an exception.
UNANSWERED = {"shard.unsafe_raw_buffer"}


def test_each_question_is_answered_as_on_jaxs_cpu_or_is_known_not_to_be(run):
    def ask(variables):
        return json.loads(run("python", "-c", SCRIPT, variables=variables).stdout)

    failed, answers = ask(on_ranks(2))
    failed_on_cpu, expected = ask({"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"})
    assert answers == expected
    assert set(failed) - set(failed_on_cpu) <= UNANSWERED
