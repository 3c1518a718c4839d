"""A new physical system: does a network that predicts a pendulum know the pendulum's length?

The network sees only the angle. The length is part of the state, so a probe looks for it in the
network's activations, and in those of a network with random weights.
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
    error = result.metric("position_error")
    coasting = result.metric("position_error", control="coast")
    print(f"Error in the next angle: {error.value:.4f}; coasting gives {coasting.value:.4f}")

    # A high R² shows that the network has learned something only if the controls score lower.
    print("R² of a linear probe for the length:")
    for row in result.metrics.itertuples():
        if row.labels.get("quantity") == "length":
            source = row.labels.get("control", "the trained network")
            print(f"  {source:24}{row.value:6.2f}  ({row.low:.2f} to {row.high:.2f})")
