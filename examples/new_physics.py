"""A new physical system: does a network that predicts a pendulum know the pendulum's length?

The network sees only the angle. The velocity and the length are in the state, so probes look for
them in its activations.
"""

import numpy as np

import worldlab


@worldlab.register
class Pendulum(worldlab.TrajectoryWorld):
    """A frictionless pendulum, whose length differs between trajectories."""

    dt: float = 0.15
    """Seconds between two observations."""

    def start(self, rng):
        return rng.uniform(-1.5, 1.5), rng.uniform(-1, 1), rng.uniform(0.5, 2)

    def step(self, state):
        angle, velocity, length = state
        velocity -= self.dt * 9.81 / length * np.sin(angle)
        return angle + self.dt * velocity, velocity, length

    def observe(self, state):
        return state[0]

    def state_names(self):
        return ("angle", "velocity", "length")


if __name__ == "__main__":
    result = worldlab.evaluate(
        {"kind": "scratch", "architecture": "lstm", "size": "tiny"},
        Pendulum(),
        ["next_position", "probe"],
        method={"kind": "pretrain", "steps": 1500, "samples": 5000},
    )
    print(result.metrics.to_string())
