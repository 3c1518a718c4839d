// Shows the explanation of a `.term` button while it has the pointer or the focus, or after a tap.
const GAP = 8;
const tip = Object.assign(document.createElement("p"), { id: "explanation", role: "tooltip", hidden: true });
let term;
let leaving;

function place() {
  if (!term?.isConnected) return hide();
  const { left, top, bottom } = term.getBoundingClientRect();
  const fitsBelow = bottom + tip.offsetHeight + 2 * GAP < innerHeight;
  tip.style.left = `${Math.max(GAP, Math.min(left, document.documentElement.clientWidth - tip.offsetWidth - GAP))}px`;
  tip.style.top = `${fitsBelow ? bottom + GAP : top - tip.offsetHeight - GAP}px`;
}

function hide() {
  term = undefined;
  tip.hidden = true;
}

function follow({ target, type }) {
  clearTimeout(leaving);
  if (target === tip) return;
  if (!target.matches?.(".term")) {
    // The pointer gets a moment to cross the gap to the explanation.
    if (type !== "mouseover") hide();
    else if (term !== document.activeElement) leaving = setTimeout(hide, 150);
    return;
  }
  term = target;
  document.body.append(Object.assign(tip, { textContent: term.getAttribute("aria-description"), hidden: false }));
  place();
}

for (const type of ["mouseover", "focusin", "click"]) addEventListener(type, follow);
addEventListener("keydown", ({ key }) => key === "Escape" && hide());
addEventListener("scroll", place, { capture: true, passive: true });
addEventListener("resize", place);
