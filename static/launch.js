// Asks the server to render the launch form and its preview again after each change.
import { morph } from "./live.js";

const form = () => document.getElementById("launch");
const requests = new Map();

/** Posts the form and returns the HTML, or undefined if the request failed or a later one replaced it. */
async function post(path, body) {
  requests.get(path)?.abort();
  requests.set(path, new AbortController());
  try {
    const response = await fetch(path, { method: "POST", body, signal: requests.get(path).signal });
    if (response.ok) return await response.text();
    showError((await response.json()).detail);
  } catch (error) {
    if (error.name !== "AbortError") showError("The lab does not answer.");
  }
}

function showError(text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice error", textContent: text });
  document.getElementById("preview").replaceChildren(notice);
}

async function preview() {
  const html = await post("/launch/preview", new FormData(form()));
  if (html) document.getElementById("preview").innerHTML = html;
}

let edits = 0;
async function reshape(button) {
  const before = ++edits;
  const html = await post("/launch", new FormData(form(), button));
  if (!html) return;
  // The reply predates the latest edits and would undo them, so ask again.
  if (edits !== before) return reshape(button?.isConnected ? button : undefined);
  for (const file of form().querySelectorAll("[type=file]")) file.value = "";
  await morph("launch", html);
  // A box that was clicked or unticked no longer follows its `checked` attribute by itself.
  if (edits === before) for (const box of form().querySelectorAll(".tick > label > input")) box.checked = box.defaultChecked;
  preview();
}

/** Unticks every diagnostic, so that the server picks the one that suits the world. */
function untickDiagnostics() {
  for (const box of form().querySelectorAll("#diagnostics .tick > label > input")) box.checked = false;
}

let pending;
let choseDiagnostics = false;
addEventListener("input", ({ target }) => {
  edits += 1;
  clearTimeout(pending);
  choseDiagnostics ||= Boolean(target.closest("#diagnostics"));
  if (target.id === "world" && !choseDiagnostics) untickDiagnostics();
  if (target.matches("[data-reshapes]")) reshape();
  else pending = setTimeout(preview, 300);
});

addEventListener("click", (event) => {
  if (!event.target.matches("button[data-reshapes]")) return;
  event.preventDefault();
  reshape(event.target);
});

form().querySelector("[aria-invalid]")?.focus();
preview();
