"""What needs no run: the catalogue of kinds, the simulator and the items of a split."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ValidationError

from app import problems, rates
from app.lab import TheLab
from evaluation.diagnostics.split_based import check_split
from evaluation.methods.training import MAX_SAMPLES
from evaluation.registry import KINDS
from evaluation.specs import WorldSpec
from evaluation.studies import bundled
from simulators.kinds import Ability, UserError
from simulators.point_mass import engine
from simulators.point_mass.scene import Scene
from simulators.worlds import Question, QuestionWorld

router = APIRouter()


@router.get("/catalog")
@cache
def catalog() -> dict[str, list[dict[str, Any]]]:
    """Every kind with the JSON schema of its parameters, and the bundled studies' specs."""
    kinds = {
        group: [
            {
                "kind": key,
                "title": kind.title,
                "offers": sorted(ability.name.lower() for ability in kind.offers),
                "needs": sorted(ability.name.lower() for ability in kind.needs),
                "schema": kind.model_json_schema(),
            }
            for key, kind in members.items()
        ]
        for group, members in KINDS.items()
    }
    studies = [{"name": n, "spec": spec.model_dump(mode="json")} for n, spec in bundled().items()]
    return kinds | {"studies": studies}


@router.post("/simulate")
def simulate(scene: Scene, lab: TheLab, request: Request) -> Response:
    """`frames`, steps + 1 of them, each with `position` and `velocity` per object; `contacts`."""
    lab.rates.count(rates.SIMULATIONS, request)
    trajectory = engine.simulate(scene)
    states = zip(trajectory.positions, trajectory.velocities, strict=True)
    frames = ",".join(
        json.dumps({"position": x.tolist(), "velocity": v.tolist()}) for x, v in states
    )
    body = f'{{"frames":[{frames}],"contacts":{trajectory.contacts}}}'
    return Response(body, media_type="application/json")


class _Chosen(BaseModel):
    world: WorldSpec


@router.get("/splits/{split}.jsonl", response_class=StreamingResponse)
def download_split(
    split: str,
    world: Annotated[str, Query(description="A world's spec, as JSON.", max_length=4000)],
    n: Annotated[int, Query(ge=1, le=MAX_SAMPLES)] = 200,
) -> StreamingResponse:
    """A split's first items as JSON Lines. All values are text, so every line has one schema."""
    try:
        source = _Chosen(world=json.loads(world)).world
    except ValidationError as error:
        raise UserError(problems.describe(error.errors())) from None
    except (ValueError, RecursionError):
        raise UserError('world: must be JSON, such as {"kind": "point_mass"}') from None
    if not isinstance(source, QuestionWorld):
        raise UserError(f"world: only {Ability.QUESTIONS} has splits to download")
    check_split(source, split, "split")

    def line(question: Question) -> str:
        gold = source.solve(question)
        record = {"id": question.id, "split": split, "prompt": question.prompt}
        record |= {"answer": source.write(gold), "gold": json.dumps(gold)}
        return json.dumps(record | {"given": json.dumps(question.given)}) + "\n"

    def blocks() -> Iterator[str]:
        for start in range(0, n, 100):
            yield "".join(
                line(source.question(split, i)) for i in range(start, min(n, start + 100))
            )

    headers = {"Content-Disposition": f'attachment; filename="{source.kind}-{split}.jsonl"'}
    return StreamingResponse(blocks(), headers=headers, media_type="application/jsonl")
