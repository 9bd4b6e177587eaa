"""Plain JAX loops under `steptare run`. It runs in JAX's environment."""

import json
import subprocess
import sys
import textwrap

import pytest

pytest.importorskip("jax", reason="runs in JAX's own environment")

START = """
import time
import jax, jax.numpy as jnp, numpy as np
weights = {"w": jnp.ones((3, 2)), "b": jnp.ones(2)}
draw = lambda size=4: np.random.rand(size, 3).astype("float32")
loss = lambda weights, x: ((x @ weights["w"] + weights["b"]) ** 2).mean()
descend = lambda weights, gradients: jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients)
score = jax.jit(loss)
"""

LOOPS = {
    "carried": """
        step = jax.jit(lambda w, x: (descend(w, jax.grad(loss)(w, x)), loss(w, x)), donate_argnums=0)
        def train(weights): return step(weights, draw())[0]
    """,
    "batch_first_after_a_jitted_augmentation": """
        augment = jax.jit(lambda x: x + 1)
        step = jax.jit(lambda x, weights: descend(weights, jax.grad(loss)(weights, x)))
        def train(weights): return step(augment(draw()), weights)
    """,
    "gradients_applied_by_hand": """
        gradients = jax.jit(jax.grad(loss))
        def train(weights): return descend(weights, gradients(weights, draw()))
    """,
    "gradients_applied_by_another_function": """
        gradients, apply = jax.jit(jax.grad(loss)), jax.jit(descend)
        def train(weights): return apply(weights, gradients(weights, draw()))
    """,
}


def measured(tmp_path, source):
    (tmp_path / "job.py").write_text(source)
    command = [sys.executable, "-m", "steptare", "run", "--json", "out.json", "job.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "failed with" not in done.stderr, done.stderr
    return done.stdout, json.loads((tmp_path / "out.json").read_text())


@pytest.mark.parametrize("loop", LOOPS)
def test_steps_samples_and_evaluations(tmp_path, loop):
    rest = """
        jax.jit(lambda weights: jax.tree.map(jnp.zeros_like, weights))(weights)
        for index in range(10):
            weights = train(weights)
            if index in (0, 4, 9):
                score(weights, draw(7))
    """
    _, summary = measured(tmp_path, START + textwrap.dedent(LOOPS[loop]) + textwrap.dedent(rest))
    assert [summary[key] for key in ("train_steps", "train_samples", "eval_samples")] == [10, 40, 21]
    assert "train_samples_doubt" not in summary and "train_steps_doubt" not in summary


def test_a_jitted_function_stays_what_it_is(tmp_path):
    rest = "print(type(score), score.lower(weights, draw()).as_text())\n"
    rest += "print(jax.vmap(score, (None, 0))(weights, jnp.ones((2, 4, 3))))"
    output, _ = measured(tmp_path, START + rest)
    assert output == subprocess.run([sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True).stdout
