"""Builds the figure of an item: the true trajectory, and each object's predicted position."""

from simulators.point_mass import tasks
from simulators.point_mass.tasks import Given
from simulators.worlds import Json


def sketch(given: Given, prediction: Json, tolerance: float | None = None) -> dict[str, Json]:
    scene, positions = given.scene, tasks.trajectory(given).positions
    on_line = scene.dimensions == 1
    times = [step * scene.dt for step in range(scene.steps + 1)]

    def series(name: str, group: int, path: list[list[float]], style: str) -> Json:
        x = times[-len(path) :] if on_line else [point[0] for point in path]
        return {"name": name, "x": x, "y": [p[-1] for p in path], "style": style, "group": group}

    paths = [
        series(f"{body.id} true", index, positions[:, index].tolist(), "path")
        for index, body in enumerate(scene.objects)
    ]
    predicted = [
        series(f"{body['id']} predicted", index, [body["position"]], "cross")
        for index, body in enumerate((prediction or {}).get("objects", []))
    ]
    figure: dict[str, Json] = {
        "title": "True trajectory" + (" and predicted position" if predicted else ""),
        "x_title": "time (s)" if on_line else "x (m)",
        "y_title": "position (m)" if on_line else "y (m)",
        "series": paths + predicted,
    }
    if tolerance is not None and given.task == "T1":
        figure["series"].append(_allowed(positions[-1].tolist(), times[-1], tolerance))
        figure["caption"] = "A position is correct inside its dashed box. Velocities count too."
    return figure


def _allowed(ends: list[list[float]], time: float, tolerance: float) -> Json:
    """Returns a series that outlines the final positions which are within the tolerance."""
    ranges = [[[x + sign * tolerance * (1 + abs(x)) for sign in (-1, 1)] for x in e] for e in ends]
    if len(ends[0]) == 1:
        ranges = [[[0.97 * time, 1.03 * time], span] for [span] in ranges]
    # None lifts the pen between two boxes.
    x = [edge for (left, right), _ in ranges for edge in (left, right, right, left, left, None)]
    y = [edge for _, (low, high) in ranges for edge in (low, low, high, high, low, None)]
    return {"name": f"tolerance {tolerance:g}", "x": x, "y": y, "style": "reference"}
