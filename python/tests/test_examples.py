"""Each example also checks itself against single-device JAX, and fails if it differs."""

import pytest
from conftest import REPOSITORY
from huggingface_hub import snapshot_download

EXAMPLES = REPOSITORY / "examples"


def test_the_first_example_is_short_and_right(run):
    assert run("python", EXAMPLES / "first.py").stdout == "[12. 16.]\n"
    assert len((EXAMPLES / "first.py").read_text().splitlines()) <= 10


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
