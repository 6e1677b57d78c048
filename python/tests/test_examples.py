"""Each example also checks itself against single-device JAX, and fails if it differs."""

import json

import ml_dtypes
import numpy as np
import pytest
from conftest import REPOSITORY
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

EXAMPLES = REPOSITORY / "examples"


def test_the_first_example_is_short_and_right(run):
    assert run("python", EXAMPLES / "first.py").stdout == "[12. 16.]\n"
    assert len((EXAMPLES / "first.py").read_text().splitlines()) <= 10


def test_the_sampler_finds_the_weights_on_both_backends(run):
    variables = {"JAX_PLATFORMS": "iree_collectives", "JAX_NUM_CPU_DEVICES": "2"}
    lines = run("python", EXAMPLES / "sampler.py", "--draws", 100, variables=variables).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["iree-collectives", "JAX's CPU backend"]
    np.testing.assert_allclose(
        [list(map(float, line.split()[-4:])) for line in lines], [[1, -2, 0.5, 0]] * 2, atol=0.15
    )


def test_training_lowers_the_loss(run):
    losses = [float(row.split()[1]) for row in run("python", EXAMPLES / "train.py").stdout.splitlines()[1:]]
    assert losses[-1] < losses[0] / 20


@pytest.fixture(scope="module")
def gpt2():
    try:
        return snapshot_download(
            "distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors", "tokenizer.json"]
        )
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


@pytest.mark.parametrize(("ranks", "processes"), [(2, 2), (4, 0)])
def test_gpt2_matches_jax(run, gpt2, ranks, processes):
    printed = run(
        "python", EXAMPLES / "gpt2.py", "--model", gpt2, "--ranks", ranks, "--tokens", 8, processes=processes
    ).stdout
    assert "the same greedy text" in printed
    assert "tokens per second" in printed


def test_llama_matches_jax_when_its_ranks_do_not_divide_its_heads(run, tmp_path):
    """A small model of random weights, since JAX takes a minute on the real one."""
    config = {"model_type": "llama", "tie_word_embeddings": True, "vocab_size": 51, "eos_token_id": 50}
    config |= {"hidden_size": 48, "num_attention_heads": 6, "num_key_value_heads": 3, "num_hidden_layers": 2}
    (tmp_path / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 1e-5, "rope_theta": 1e4}))
    layer = {f"{name}_proj": (rows, 48) for name, rows in zip("qkvo", (48, 24, 24, 48), strict=True)}
    layer |= {"gate_proj": (65, 48), "up_proj": (65, 48), "down_proj": (48, 65)}
    layer |= {"input_layernorm": 48, "post_attention_layernorm": 48}
    shapes = {f"layers.{index}.{name}": shape for index in range(2) for name, shape in layer.items()}
    shapes, random = shapes | {"embed_tokens": (51, 48), "norm": 48}, np.random.default_rng(0)
    weights = {f"model.{name}.weight": random.normal(0, 0.4, shape) for name, shape in shapes.items()}
    save_file({name: it.astype(ml_dtypes.bfloat16) for name, it in weights.items()}, tmp_path / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({str(word): word for word in range(51)}, unk_token="0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    printed = run(
        "python", EXAMPLES / "llama.py", "--model", ".", "--prompt", "7 30", "--tokens", 8, processes=2
    ).stdout
    assert "tokens per second on 2 ranks" in printed
    assert float(printed.split()[-1].rstrip("%")) < 2
