"""The live demo's page, and the routes through which it asks models for predictions."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response

from app.lab import Reader, TheLab
from app.pages.rendering import render
from app.pool import jobs
from app.pool.lanes import FORECASTS, SCENES
from evaluation.forecast import Forecast, ForecastScene
from evaluation.models.hf import SUGGESTED_MODELS
from evaluation.registry import KINDS
from simulators.deadlines import time_limit
from simulators.kinds import UserError
from store import predictions, queries
from store.runs import launching
from store.tables import SUCCEEDED
from workers.models.hf import sources

router = APIRouter()


@router.get("/demo")
def demo(request: Request, session: Reader, lab: TheLab, run: str = "") -> Response:
    world = next(kind for kind in KINDS["worlds"].values() if getattr(kind, "has_demo", False))
    runs = queries.usable_runs(session, [SUCCEEDED], world.title)
    names = [*sources.local_names(lab.settings.all_model_folders), *SUGGESTED_MODELS]
    endpoints = list(lab.settings.endpoints)
    return render(request, "demo.html", runs=runs, names=names, endpoints=endpoints, chosen_run=run)


@router.post("/demo/shipped")
def ask_shipped_network(forecast: ForecastScene, lab: TheLab) -> dict[str, Any]:
    """Answers from the pool, so it needs no worker and waits behind no other model."""
    return {"steps": lab.pool.run(FORECASTS, jobs.shipped_forecast, forecast)}


@router.post("/demo/predictions", status_code=201)
def ask(
    forecast: Forecast, tab: Annotated[str, Query(max_length=64)], lab: TheLab
) -> dict[str, str]:
    lab.pool.run(SCENES, jobs.check_forecast, forecast)
    with lab.database.read() as session:
        lineage = launching.unchecked_lineage(session, forecast.spec())
    with time_limit(0):  # the forecast brings its own scene, so no split needs items
        lineage.check()
    if lineage.root.recorded:
        raise UserError("model: a file of outputs has no answers for a new scene")
    with lab.write() as session:
        if parent_id := forecast.model.parent_id():
            earlier = queries.find_run(session, parent_id)
            if not earlier or earlier.status != SUCCEEDED:
                raise UserError("model.id: that run has not finished")
        return {"id": predictions.ask(session, tab, forecast.model_dump(mode="json")).id}


@router.get("/demo/predictions/{prediction_id}")
def answer(prediction_id: str, session: Reader) -> dict[str, Any]:
    if prediction := predictions.find(session, prediction_id):
        return {"status": prediction.status} | prediction.result
    raise HTTPException(404, "The prediction expired. Ask again.")
