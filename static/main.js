// Runs on every page: live updates, figures, and small behaviours that data attributes turn on.
import htmx from "./vendor/htmx.js";
import "./explain.js";
import "./figure.js";
import { keepLive } from "./live.js";

htmx.config.morphIgnore = [...htmx.config.morphIgnore, "open"];
keepLive();

addEventListener("change", ({ target }) => {
  target.closest("form[data-submits-on-change]")?.requestSubmit();
});

// Such a form loads the page again, even after one arrow key, so the new page gives the focus back.
addEventListener("pagehide", () => {
  const control = document.activeElement;
  if (control?.closest("form[data-submits-on-change]")) sessionStorage.focused = `${location.pathname} ${control.id}`;
});
const [path, id] = (sessionStorage.focused ?? "").split(" ");
delete sessionStorage.focused;
if (path === location.pathname) document.getElementById(id)?.focus({ preventScroll: true });

addEventListener("click", async ({ target }) => {
  const { opens, copy } = target.dataset;
  if (opens) document.getElementById(opens).showModal();
  if (copy) {
    const field = document.querySelector(copy);
    field.select();
    await navigator.clipboard.writeText(field.value);
    target.textContent = "Copied";
  }
});

// A second click while the first is on its way would launch everything twice.
let leaving = false;
addEventListener("pageshow", () => (leaving = false));
addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.getAttribute("method") !== "post") return;
  if (leaving) event.preventDefault();
  leaving = true;
  const busy = event.submitter?.dataset.busy;
  if (busy) Object.assign(event.submitter, { textContent: busy, disabled: true, ariaBusy: "true" });
  setTimeout(() => (leaving = false), 5000);
});
