// <lab-explorer> keeps a sequence and an edit in the page's URL, and shows the server's view of them.
import { morph } from "./live.js";

const PARAMETERS = ["tokens", "at", "edit", "edit_at", "probe"];
const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;
const element = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const placeInUrl = () => new URLSearchParams([...new URLSearchParams(location.search)].filter(([name]) => PARAMETERS.includes(name)));

/** Returns the URL parameters of a view, without those that are at their defaults. */
function placeOf({ words, at, edit, edit_at, probe }) {
  const place = new URLSearchParams({ tokens: words.join(" ") });
  if (at < words.length) place.set("at", at);
  if (edit && edit_at <= words.length) for (const [name, value] of Object.entries({ edit, edit_at })) place.set(name, value);
  if (probe) place.set("probe", "on");
  return place;
}

// Each action takes the view and a button's value. It returns the view's changes, or nothing to stay.
const ACTIONS = {
  play({ words, at, edit, edit_at, can_play }, word) {
    if (!can_play || word === undefined) return undefined;
    if (words[at] === word) return { at: at + 1 };
    return { words: [...words.slice(0, at), word], at: at + 1, edit: edit_at <= at && edit };
  },
  random: (view) => ACTIONS.play(view, view.random ?? undefined),
  go: (_, at) => ({ at: Number(at) }),
  move: ({ words, at }, by) => ({ at: Math.max(0, Math.min(words.length, at + Number(by))) }),
  undo: ({ words, at }) => at && { words: words.slice(0, at - 1), at: at - 1 },
  clear: () => ({ words: [], at: 0 }),
  edit: ({ at }, edit) => ({ edit, edit_at: at }),
  probe: () => ({ probe: true }),
};

class LabExplorer extends HTMLElement {
  /** Clicks wait here for the view before them, so that fast ones are neither lost nor misapplied. */
  #turn = Promise.resolve();
  #asked = 0;
  #shown = "";
  /** While the explorer is open, the link in the run's Share dialog leads to its place. */
  #sharing = new MutationObserver(() => {
    const [link, place] = [element("share-link"), placeInUrl()];
    if (link) link.value = link.defaultValue + (place.size ? `${location.pathname.slice(1)}?${place}#explorer` : "");
  });

  constructor() {
    super();
    this.addEventListener("click", ({ target }) => {
      const { action, value } = target.closest("[data-action]:not([aria-disabled=true])")?.dataset ?? {};
      if (action === "open") this.#inTurn(() => this.#visit(new URLSearchParams({ tokens: "" })));
      else if (action === "retry") this.#inTurn(() => this.#show());
      else if (action) this.#act(action, value);
    });
    this.addEventListener("pick", ({ detail }) => this.#act(detail.action, detail.value));
    this.addEventListener("submit", (event) => {
      event.preventDefault();
      const { tokens, edit } = Object.fromEntries(new FormData(event.target));
      if (tokens === undefined) this.#act("edit", edit);
      else this.#inTurn(() => this.#visit(new URLSearchParams({ tokens })));
    });
    this.addEventListener("keydown", (event) => {
      if (!event.target.matches("button") || event.altKey || event.ctrlKey || event.metaKey) return;
      const action = { ArrowLeft: ["move", -1], ArrowRight: ["move", 1], Backspace: ["undo"] }[event.key];
      if (!action) return;
      event.preventDefault();
      this.#act(...action);
    });
  }

  connectedCallback() {
    addEventListener("popstate", this.#follow);
    if (element("share")) this.#sharing.observe(element("share"), { attributeFilter: ["open"], childList: true, subtree: true });
    if (placeInUrl().size) this.#inTurn(() => this.#show().then(() => location.hash === "#explorer" && this.scrollIntoView()));
  }

  disconnectedCallback() {
    removeEventListener("popstate", this.#follow);
    this.#sharing.disconnect();
  }

  #follow = () => this.#inTurn(() => `${placeInUrl()}` !== this.#shown && this.#show());

  #inTurn(work) {
    this.#turn = this.#turn.then(work).catch((error) => this.#fail(error));
  }

  #act(action, value) {
    this.#inTurn(() => {
      const view = JSON.parse(element("explorer-view").dataset.view);
      const changes = ACTIONS[action](view, value);
      return changes && this.#visit(placeOf({ ...view, ...changes }));
    });
  }

  async #visit(place) {
    if (`${place}` !== `${placeInUrl()}`) {
      const others = [...new URLSearchParams(location.search)].filter(([name]) => !PARAMETERS.includes(name));
      history.pushState(null, "", `?${new URLSearchParams([...others, ...place])}#explorer`);
    }
    await this.#show();
  }

  /** Shows the place in the URL. If the model has not answered yet, it keeps asking in the background. */
  async #show() {
    const [asked, place] = [++this.#asked, placeInUrl()];
    this.#shown = `${place}`;
    const used = this.contains(document.activeElement) ? document.activeElement.id : undefined;
    this.toggleAttribute("open", place.size > 0);
    element("explorer-error").hidden = true;
    if (!place.size) return;
    await this.#load(asked, place);
    // The control that was used may be gone, as a square's row is once the square has been played.
    let standIn;
    if (used !== undefined && (document.activeElement === document.body || !document.activeElement.checkVisibility())) {
      standIn = this.querySelector("[data-action=play]:not([aria-disabled=true])") ?? this.querySelector(".steps [aria-current]");
      standIn.focus({ preventScroll: true });
    }
    const poll = async () => {
      for (let ms = FIRST_PAUSE_MS; asked === this.#asked && element("explorer-view").ariaBusy === "true"; ms *= 1.4) {
        await pause(Math.min(ms, LONGEST_PAUSE_MS));
        if (asked === this.#asked) await this.#load(asked, `${place}&waiting=true`);
      }
      // The controls of the edit come back with the model's answer.
      if (asked === this.#asked && standIn === document.activeElement) element(used)?.focus({ preventScroll: true });
    };
    poll().catch((error) => asked === this.#asked && this.#fail(error));
  }

  async #load(asked, query) {
    const response = await fetch(`${this.dataset.source}?${query}`).catch(() => Promise.reject(new Error("The lab is not responding.")));
    if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? `The lab answered with status ${response.status}.`);
    const html = await response.text();
    if (asked !== this.#asked) return;
    const focused = this.contains(document.activeElement) ? document.activeElement : undefined;
    const typed = focused?.matches("input") && `${query}`.endsWith("&waiting=true") ? focused.value : undefined;
    await morph("explorer-view", html);
    const [strip, step, field] = [this.querySelector(".steps"), this.querySelector(".steps [aria-current]"), element("explorer-text")];
    field.value = typed ?? field.defaultValue;
    strip.scrollLeft = step.offsetLeft - strip.clientWidth / 2;
    element("explorer-said").textContent = element("explorer-view").dataset.summary;
    if (focused?.id) (focused.id.startsWith("explorer-step-") ? step : element(focused.id))?.focus({ preventScroll: true });
  }

  #fail(error) {
    element("explorer-error").hidden = false;
    element("explorer-error").firstElementChild.textContent = error.message;
  }
}

customElements.define("lab-explorer", LabExplorer);
