"""Times the demo in Chromium, from opening its page in a fresh lab to the first ghost."""

import shutil
import time
from pathlib import Path
from statistics import median
from typing import Any

from playwright.sync_api import Browser, sync_playwright

from benchmarks.processes import Processes
from benchmarks.servers import NotInstalled
from store.database import Database
from store.settings import Settings

# The stage draws the ghost in the first frame after the page has counted the correct answers.
_GHOST = """async () => {
  const frame = () => new Promise(requestAnimationFrame);
  while (!document.querySelector("#asking.error, #asking[data-answered]")) await frame();
  await frame();
  return [performance.now(), document.getElementById("asking").textContent];
}"""
_SETTLING_SECONDS = 10


def _ghost_ms(browser: Browser, address: str) -> int:
    """Opens the page with an empty cache, and returns the time by the browser's own clock."""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(address, wait_until="domcontentloaded")
        milliseconds, status = page.evaluate(_GHOST)
        if page.locator("#asking.error").count():
            raise RuntimeError(status)
    print(f"{milliseconds:.0f} ms: {status}", flush=True)
    return round(float(milliseconds))


def _first_visit_ms(browser: Browser, home: Path, wait_seconds: float) -> int:
    """Starts a fresh lab, and visits its demo this long after the server first responds."""
    processes = Processes(Database(Settings(home=home, database_url=None, broker_url=None)))
    processes.environment["HF_HUB_OFFLINE"] = "1"
    try:
        _, address = processes.serve()
        time.sleep(wait_seconds)
        return _ghost_ms(browser, f"{address}/demo")
    finally:
        processes.kill()


def compare(rounds: int | None, folder: Path) -> dict[str, Any]:
    """A round has two fresh labs: one whose workers are still starting, and one that is idle."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        raise NotInstalled("Chromium is not installed")
    report = dict[str, Any](name="demo")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        for case, wait_seconds in (("starting", 0), ("idle", _SETTLING_SECONDS)):
            homes = (folder / f"{case}-{index}" for index in range(rounds or 3))
            times = [_first_visit_ms(browser, home, wait_seconds) for home in homes]
            report[case] = {"median_ms": round(median(times)), "worst_ms": max(times)}
    return report
