// Fetches the page again whenever the server says that its runs changed, and morphs it in place.
import htmx from "./vendor/htmx.js";

const PAUSE_MS = 600;
const POLL_MS = 3000;
const MAX_STREAMS = 3;

/** Updates an element to match the one with the same id in `html`, keeping focus, scroll and open <details>. */
export async function morph(id, html) {
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById(id);
  if (fresh) await htmx.swap({ text: fresh.outerHTML, target: `#${id}`, swap: "outerMorph" });
  return Boolean(fresh);
}

/** Whether a button says that its form is on its way. A refresh would take that sign away. */
const isLeaving = () => document.querySelector('button[aria-busy="true"]');

export function keepLive() {
  const address = document.getElementById("live").dataset.events;
  if (!address) return;
  const offline = document.getElementById("offline");
  let stream;
  let busy = false;
  let stale = false;

  async function refresh() {
    stale = true;
    if (busy) return;
    busy = true;
    while (stale && !isLeaving()) {
      stale = false;
      try {
        const response = await fetch(location.href, { headers: { Accept: "text/html", "X-Live-Refresh": "1" } });
        if (response.redirected) return location.reload(); // to sign in again
        if (response.status >= 500) throw new Error(response.statusText);
        const html = await response.text();
        if (!isLeaving()) await morph("live", html);
        offline.hidden = true;
      } catch {
        offline.hidden = false;
        stale = true;
      }
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
    busy = false;
  }

  // Browsers allow six connections to a host, and six streams would leave none for loading pages.
  // So a hidden tab gives its stream up, and only the pages shown last have one. The others poll.
  const id = Math.random();
  const pages = new BroadcastChannel("live");
  const shownLater = new Set();
  let timer;

  function follow(isShown) {
    const streams = isShown && shownLater.size < MAX_STREAMS;
    const polls = isShown && !streams;
    if (streams && !stream) {
      stream = new EventSource(address);
      stream.onmessage = refresh;
      stream.onerror = refresh;
    } else if (!streams) {
      stream?.close();
      stream = undefined;
    }
    if (polls) timer ??= setInterval(refresh, POLL_MS);
    else timer = clearInterval(timer);
  }

  function announce(isShown) {
    shownLater.clear();
    pages.postMessage({ id, isShown });
    follow(isShown);
  }

  pages.onmessage = ({ data }) => {
    if (data.isShown) shownLater.add(data.id);
    else shownLater.delete(data.id);
    follow(!document.hidden);
  };
  document.addEventListener("visibilitychange", () => announce(!document.hidden));
  announce(!document.hidden);
}
