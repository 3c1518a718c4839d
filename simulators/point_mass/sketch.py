"""Builds the figure of an item: the true trajectory, and each object's predicted position."""

from simulators.point_mass import tasks
from simulators.point_mass.tasks import Given
from simulators.worlds import Json


def sketch(given: Given, prediction: Json) -> dict[str, Json]:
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
    return {
        "title": "True trajectory" + (" and predicted position" if predicted else ""),
        "x_title": "time (s)" if on_line else "x (m)",
        "y_title": "position (m)" if on_line else "y (m)",
        "series": paths + predicted,
    }
