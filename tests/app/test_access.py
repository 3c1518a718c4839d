import logging
import re
import threading
import time

import httpx2
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from app.web import create_app
from store import shares, tokens
from store.database import Database
from store.redaction import redact, redact_logs
from store.settings import Settings
from store.tables import Token
from tests.fixtures.labs import launch, spec, stored, work
from workers import runner

PUBLIC = {"GET /healthz", "GET /sign-in", "POST /sign-in"}
PUBLIC |= {"GET /static/vendor/plotly.js", "GET /static/x"}
SHARED = {"", "/", "/events", "/runs/{run_id}", "/runs/{run_id}/items/{number}"}
SHARED |= {"/studies/{study_id}", "/runs/{run_id}/report", "/runs/{run_id}/explorer"}
PAGE = {"Accept": "text/html"}


@pytest.fixture
def token(sqlite_database):
    with sqlite_database.write() as session:
        return tokens.create(session, "<b>team")


@pytest.fixture
def lab(sqlite_database):
    def opened(address="http://localhost", exposed=False, **settings):
        database = Database(Settings(home=sqlite_database.settings.home, **settings))
        return TestClient(create_app(database, exposed=exposed), address, follow_redirects=False)

    return opened


def routes(app):
    from fastapi.routing import iter_route_contexts

    for route in iter_route_contexts(app.routes):
        for method in (route.methods or {"GET"}) - {"HEAD"}:
            yield method, route.path if route.methods else f"{route.path}/x"


@pytest.mark.parametrize(
    "reason", [{"exposed": True}, {"require_sign_in": True}, {"public_url": "https://lab.test"}]
)
def test_every_route_is_closed_unless_it_is_listed(reason, lab, sqlite_database):
    client, run_id = lab(**reason), launch(sqlite_database)
    opened, shared = set(), set()
    for method, pattern in routes(client.app):
        path = re.sub(r"\{\w+\}", "1", pattern.replace("{run_id}", run_id))
        response = client.request(method, path, headers={"Authorization": "Bearer wl_wrong"})
        if pattern.startswith("/s/{token}"):
            assert method == "GET" and "revoked, or never existed" in response.text
            shared.add(pattern.removeprefix("/s/{token}"))
        elif "WWW-Authenticate" not in response.headers:
            opened.add(f"{method} {pattern}")
    assert (opened, shared) == (PUBLIC, SHARED)
    assert stored(sqlite_database, run_id).status == "queued"


def test_a_token_signs_in_names_its_runs_and_is_stored_as_a_hash(lab, token, sqlite_database):
    client = lab(require_sign_in=True)
    door = client.get("/runs?status=queued", headers=PAGE).headers["location"]
    assert client.post(door, data={"token": "wl_other"}).status_code == 401
    welcome = client.post(door, data={"token": f" {token}\n"})
    assert welcome.headers["location"] == "/runs?status=queued"
    assert (
        "HttpOnly" in welcome.headers["set-cookie"]
        and "SameSite=lax" in welcome.headers["set-cookie"]
    )
    run = client.post("/api/v1/runs", json=spec()).json()
    assert run["launched_by"] == "<b>team" and "by &lt;b&gt;team" in client.get("/runs").text
    client.post("/sign-out")
    assert client.get("/api/v1/runs").status_code == 401
    assert client.get("/api/v1/runs", headers={"Authorization": f"bearer {token}"}).is_success
    with sqlite_database.read() as session:
        assert token not in str(session.execute(select(Token.__table__)).all())


@pytest.mark.parametrize(
    "wanted", ["//site.test", "/\\site.test", "https://site.test", "/\t/x.test"]
)
def test_signing_in_leads_nowhere_else(wanted, lab, token):
    response = lab(require_sign_in=True).post(
        "/sign-in", params={"next": wanted}, data={"token": token}
    )
    assert response.headers["location"] == "/"


def test_behind_a_tls_proxy(lab, token, sqlite_database):
    proxied = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "https", "Host": "web:8000"}
    assert "WORLDLAB_PUBLIC_URL" in lab(require_sign_in=True).get("/", headers=proxied).text
    client = lab("https://lab.test", public_url="https://Lab.test:443/")
    client.headers.update(proxied | {"Origin": "https://lab.test"})
    assert "Secure" in client.post("/sign-in", data={"token": token}).headers["set-cookie"]
    client.headers["Authorization"] = f"Bearer {token}"
    shared = client.post(f"/runs/{launch(sqlite_database)}/share")
    assert 'value="https://lab.test/s/' in shared.text
    assert shared.headers["Referrer-Policy"] == "same-origin"
    assert "default-src 'self'" in shared.headers["Content-Security-Policy"]
    for origin in ("https://site.test", "http://lab.test"):
        foreign = {"Origin": origin, "Host": "lab.test"}
        assert client.post("/api/v1/runs", json=spec(), headers=foreign).status_code == 403


def test_attempts_to_sign_in_are_limited_for_each_client(lab):
    client = lab(public_url="https://lab.test")

    def attempt(addresses):
        return client.post("/sign-in", data={"token": "x"}, headers={"X-Forwarded-For": addresses})

    *allowed, refused = (attempt(f"198.51.100.{n}, 192.0.2.1") for n in range(21))
    assert {each.status_code for each in allowed} == {401} == {attempt("192.0.2.2").status_code}
    assert (
        refused.status_code == 429
        and "limit is 20" in refused.text
        and refused.headers["Retry-After"]
    )


def test_a_shared_refresh_holds_no_name_and_needs_a_token(lab, token):
    client, live = lab(require_sign_in=True), {"X-Live-Refresh": "1"}
    signed = {"Authorization": f"Bearer {token}"}
    assert "team" in client.get("/runs", headers=signed).text
    assert "team" not in client.get("/runs", headers=signed | live).raise_for_status().text
    assert client.get("/runs", headers=live).status_code == 401


def test_revoking_closes_the_streams_of_that_token_or_link_alone(processes, token):
    database = processes.database
    processes.environment["WORLDLAB_REQUIRE_SIGN_IN"] = "true"
    _, address = processes.serve("serve")
    with database.write() as session:
        other = tokens.create(session, "other")
    run_id = launch(database)
    with database.write() as session:
        link = shares.create(session, run_id=run_id).token

    def follow(path, key):
        deadline = time.monotonic() + 60  # the server's pings would keep it open for ever
        with httpx2.stream(
            "GET", address + path, headers={"Authorization": f"Bearer {key}"}, timeout=120
        ) as stream:
            for line in stream.iter_lines():
                assert time.monotonic() < deadline
                if line.startswith("data:"):
                    yield line

    streams = [
        follow("/events", token),
        follow(f"/s/{link}/events", "none"),
        follow("/events", other),
    ]
    assert all(map(next, streams))
    assert processes.start("token", "revoke", "<B>TEAM").wait() == 0
    with database.write() as session:
        shares.revoke(session, run_id=run_id)
    for stream in streams[:2]:
        list(stream)  # ends
    work(database)
    assert next(streams[2])


def test_secrets_reach_no_error_or_log(sqlite_database, monkeypatch, caplog):
    monkeypatch.setenv("HF_TOKEN", "hf_madeupsecret")
    settings = Settings(
        home=sqlite_database.settings.home, broker_url="redis://:pass%2Fword1@127.0.0.1/0"
    )
    secrets = "hf_madeupsecret pass/word1 postgresql://me:pw@db/x wl_" + "a" * 43

    def fail(*_):
        raise RuntimeError(secrets)

    monkeypatch.setattr("workers.subjects.run_experiment", fail)
    run_id, usual = launch(sqlite_database), logging.getLogRecordFactory()
    redact_logs(settings)
    try:
        runner.drain(Database(settings), "test", threading.Event())
    finally:
        logging.setLogRecordFactory(usual)
    hidden = "*** *** postgresql://me:***@db/x ***"
    assert hidden == redact(secrets, settings) and hidden in stored(sqlite_database, run_id).error
    assert hidden in caplog.text and "madeupsecret" not in caplog.text
