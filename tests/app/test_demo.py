"""The demo's shipped network, which answers with no run, no worker and no download."""

import json
import re
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch

from app.demo import DESCRIPTION, FOLDER, WEIGHTS
from app.demo.network import Decoder, shipped_network, shipped_spec
from app.pool import jobs
from evaluation.forecast import ForecastScene
from evaluation.protocols import Prompt
from workers.models.scratch import characters
from workers.models.scratch.text_model import CharacterModel

SCRIPT = (Path(__file__).parents[2] / "static/demo/scene.js").read_text()
PROMPTS = [
    "dt0.1 x00010 v00577 F+03.50 m2.000",
    "dt0.1 x03968 v09942 F-100.20 m4.750",
    "dt0.02 x00000 v00070 F+00.00 m1.000",
    "What is 12345678901234?",
]


def scene_of(balls, steps):
    names = ("mass", "position", "velocity", "force")
    objects = [
        {"id": f"o{index}", "radius": 0.5} | dict(zip(names, ball, strict=True))
        for index, ball in enumerate(balls)
    ]
    return {"dt": 0.1, "steps": steps, "objects": objects}


def showcase(name):
    """Returns the very scene that the page's button sends."""
    balls = re.search(rf'"{name}": \(\) => preset\(0\.1, 0, (.*)\),\n', SCRIPT)[1]
    return scene_of(json.loads(balls), int(re.search(r"SHOWCASE_STEPS = (\d+)", SCRIPT)[1]))


def ask(client, scene):
    return client.post("/demo/shipped", json={"scene": scene}, headers={"Accept": "*/*"})


def positions(step, source):
    return np.array([body["position"] for body in step[source]["objects"]])


def without_collisions(scene, steps):
    """Returns the positions after some explicit Euler steps, in closed form."""
    x, v, force, mass = (
        np.array([body[name] for body in scene["objects"]])
        for name in ("position", "velocity", "force", "mass")
    )
    return x + v * 0.1 * steps + force / mass[:, None] * 0.01 * steps * (steps - 1) / 2


def test_the_network_is_small_and_its_spec_describes_it():
    assert (FOLDER / WEIGHTS).stat().st_size < 2e6
    spec = shipped_spec()
    described = json.loads((FOLDER / DESCRIPTION).read_text())["model"]
    assert spec.model == type(spec.model).model_validate(described)
    assert spec.world.objects == (1, 1) and not spec.world.wall_share  # so nothing can collide


@torch.inference_mode()
def test_numpy_computes_what_torch_does():
    model = CharacterModel.open(shipped_spec().model, 0, "cpu", lambda: None).with_trained(FOLDER)
    # It is forced, so that it has a long run of digits and reaches beyond the learned distances.
    reply = characters.encode("a+01.75 d57100 v57677 x05789 1234567890123456 " * 3)
    decoder, logits = Decoder(shipped_network(), PROMPTS, len(reply)), []
    for token in reply:
        logits.append(decoder.logits)
        decoder.extend(np.full(len(PROMPTS), token))
    for row, prompt in enumerate(PROMPTS):
        ids = torch.tensor([list(characters.encode_prompt(prompt) + reply[:-1])])
        expected = model.network.head(model.network.read(ids, None)[0])[0, -len(reply) :]
        np.testing.assert_allclose(np.array(logits)[:, row], expected.numpy(), atol=2e-3)

    for length in (80, 5):  # the second is cut off
        prompts = [Prompt(text, length) for text in PROMPTS[:3] * 2]
        assert shipped_network().generate(prompts) == model.generate(prompts)


def test_it_follows_the_gentle_scene(client):
    scene = showcase("A gentle arc")
    steps = ask(client, scene).json()["steps"]
    assert [step["verdict"] for step in steps] == ["correct"] * scene["steps"]
    end = without_collisions(scene, scene["steps"])
    np.testing.assert_allclose(positions(steps[-1], "gold"), end)
    np.testing.assert_allclose(positions(steps[-1], "prediction"), end, atol=0.3)


def test_it_follows_scenes_that_nobody_chose():
    random, verdicts = Random(0), []
    for _ in range(20):
        ball = [random.uniform(0.5, 5), *([random.uniform(-r, r)] for r in (10, 10, 20))]
        steps = jobs.shipped_forecast(ForecastScene(scene=scene_of([ball], 5)))
        verdicts.append(steps[-1]["verdict"])
    assert verdicts.count("correct") >= 18


def test_it_is_right_until_the_collision_and_then_passes_through(client):
    scene = showcase("A collision")
    steps = ask(client, scene).json()["steps"]
    has_collided = [
        not np.allclose(positions(step, "gold"), without_collisions(scene, count))
        for count, step in enumerate(steps, 1)
    ]
    assert 5 <= has_collided.index(True) <= len(steps) - 5
    assert [step["verdict"] != "correct" for step in steps] == has_collided
    ghost = positions(steps[-1], "prediction")
    np.testing.assert_allclose(ghost, without_collisions(scene, len(steps)), atol=0.3)
    assert np.linalg.norm(ghost - positions(steps[-1], "gold"), axis=1).min() > 3


@pytest.mark.parametrize(
    ("change", "message"),
    [({"steps": 31}, "1 to 30 steps"), ({"dt": 0}, "scene.dt"), ({"objects": []}, "scene.objects")],
)
def test_a_scene_beyond_the_limits_is_refused(change, message, client):
    response = ask(client, showcase("A gentle arc") | change)
    assert response.status_code == 422 and message in response.json()["detail"]


@pytest.mark.parametrize("ball", [[1, [0], [0], [0]], [1e-3, [1e9], [-1e-9], [1e6]]])
def test_an_extreme_scene_is_answered(ball, client):
    assert len(ask(client, scene_of([ball], 2)).json()["steps"]) == 2
