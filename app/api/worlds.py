"""API routes that need no run: the catalogue of kinds, the simulator and a split's items."""

import asyncio
import json
from collections.abc import AsyncIterator
from copy import deepcopy
from functools import cache
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ValidationError

from app import problems, rates, split_lines
from app.lab import TheLab
from app.pool import jobs, split_jobs
from app.pool.lanes import DOWNLOADS, SCENES, SPLITS
from app.pool.processes import Busy
from evaluation.kinds import ModelKind
from evaluation.registry import KINDS
from evaluation.specs import WorldSpec
from evaluation.studies import bundled
from simulators.kinds import Ability, Kind, UserError, bare_name
from simulators.point_mass.scene import Scene
from simulators.worlds import World

router = APIRouter()

# The demo's scenes are within these limits. They have a separate lane from large scenes.
_SMALL_OBJECTS, _SMALL_STEPS = 16, 2000
_MOST_LINES = 2_000_000  # as many sequences as `pretrain` can train on


@cache
def _schema(kind: type[Kind]) -> dict[str, Any]:
    return kind.model_json_schema()


def _with_choices(kind: type[Kind]) -> dict[str, Any]:
    """Returns the kind's schema, in which a parameter lists the values of all installed worlds."""
    schema = deepcopy(_schema(kind))
    for name, parameter in schema["properties"].items():
        if parameter.get("from_world") and issubclass(kind, ModelKind):
            worlds = (world for world in KINDS["worlds"].values() if issubclass(world, World))
            choices = (choice for world in worlds for choice in kind.choices(name, world))
            parameter["enum"] = list(dict.fromkeys(choices))
    return schema


def _offers(kind: type[Kind]) -> frozenset[Ability]:
    """Returns the kind's abilities, with `top_tokens` wherever `next_token` implies it.

    The diagnostic `next_token` needs it, and clients of Worldlab 0.1 match needs to offers by name.
    """
    return kind.offers | {Ability.TOP_TOKENS} if Ability.NEXT_TOKEN in kind.offers else kind.offers


@router.get("/catalog")
def catalog() -> dict[str, list[dict[str, Any]]]:
    """Lists every kind with its parameters' JSON schema, and the bundled studies' specs."""
    kinds = {
        group: [
            {
                "kind": key,
                "title": kind.title,
                "offers": sorted(ability.name.lower() for ability in _offers(kind)),
                "needs": sorted(ability.name.lower() for ability in kind.needs),
                "schema": _with_choices(kind),
            }
            for key, kind in members.items()
        ]
        for group, members in KINDS.items()
    }
    studies = [{"name": n, "spec": spec.model_dump(mode="json")} for n, spec in bundled().items()]
    return kinds | {"studies": studies}


@router.post("/simulate")
def simulate(scene: Scene, lab: TheLab, request: Request) -> Response:
    """Simulates a scene, and returns its `frames` and `contacts`.

    There are `steps` + 1 frames, each with a `position` and a `velocity` for every object.
    """
    lab.rates.count(rates.SIMULATIONS, request)
    is_small = len(scene.objects) <= _SMALL_OBJECTS and scene.steps <= _SMALL_STEPS
    body = lab.pool.run(SCENES if is_small else DOWNLOADS, jobs.simulation, scene)
    return Response(body, media_type="application/json")


class _Chosen(BaseModel):
    world: WorldSpec


@router.get("/splits/{split}.jsonl", response_class=StreamingResponse)
def download_split(
    split: str,
    lab: TheLab,
    world: Annotated[str, Query(description="A world's spec, as JSON.", max_length=4000)],
    n: Annotated[int, Query(ge=1, le=_MOST_LINES)] = split_lines.DEFAULT_COUNT,
    form: Annotated[
        split_lines.Form | None, Query(description="By default questions, if the world poses any.")
    ] = None,
) -> StreamingResponse:
    """A split's first questions or sequences as JSON Lines, as `worldlab data` prints them."""
    try:
        source = _Chosen(world=json.loads(world)).world
    except ValidationError as error:
        raise UserError(problems.describe(error.errors())) from None
    except (ValueError, RecursionError):
        raise UserError('world: must be JSON, such as {"kind": "point_mass"}') from None
    download = split_jobs.Download(source, split, n, form)

    def block_from(start: int) -> split_jobs.Block:
        return lab.pool.run(SPLITS, split_jobs.next_block, lab.settings, download, start)

    first = block_from(0)  # before streaming starts, so that an error can set the status

    async def blocks() -> AsyncIterator[str]:
        block = first
        yield block.text
        while not block.is_last:
            try:
                block = await run_in_threadpool(block_from, block.stop)
            except Busy:  # a download that has begun waits, so that it is not cut short
                await asyncio.sleep(1)
                continue
            yield block.text

    filename = f"{bare_name(source.kind)}-{split}.jsonl"
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return StreamingResponse(blocks(), headers=headers, media_type="application/jsonl")
