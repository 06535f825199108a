// The trial under the pointer, and the pinned one.

const MOST_PARAMETERS_IN_A_TOOLTIP = 12;
const tooltip = document.getElementById("tooltip");
const panel = document.getElementById("pinned");

function describe({ trial, note }) {
  const row = rowOf.get(trial);
  if (row === undefined) return note ? [note] : [];
  const lines = [column("reason")?.cells[row], column("error")?.cells[row], note].filter(Boolean);
  const pairs = [...columns("score"), ...columns("parameter").slice(0, MOST_PARAMETERS_IN_A_TOOLTIP)]
    .filter(({ cells }) => cells[row] !== null)
    .flatMap(({ label, cells }) => [element("dt", {}, label), element("dd", {}, shown(cells[row]))]);
  return [
    element("strong", {}, `Trial ${trial}: ${stateOf(row)}`),
    ...lines.map((line) => element("p", {}, line)),
    element("dl", {}, ...pairs),
  ];
}

function showTooltip(event, datum) {
  const content = datum ? describe(datum) : [];
  tooltip.replaceChildren(...content);
  breakLinesWell(tooltip).hidden = !content.length;
  const beside = (at, size, room) => `${Math.max(at + 14 + size > room ? at - 14 - size : at + 14, 4)}px`;
  tooltip.style.left = beside(event.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = beside(event.clientY, tooltip.offsetHeight, innerHeight);
}

const togglePin = (trial) => pinned.set(trial === pinned.get() ? null : trial);

function pinNext(direction, among = trials) {
  const at = among.indexOf(pinned.get());
  const next = among[at < 0 ? 0 : at + direction];
  if (next !== undefined) pinned.set(next);
}

function comparisonTable(row) {
  const rows = [...new Set([row, rowOf.get(table.best) ?? row])];
  const heading = (each) => (trials[each] === table.best ? `best (${trials[each]})` : `trial ${trials[each]}`);
  const compared = [...columns("score"), column(`${table.unit}s`), ...columns("parameter")].filter(Boolean);
  const lines = compared.map(({ label, cells }) => {
    const className = cells[row] === cells[rows.at(-1)] && rows.length > 1 ? "same" : "";
    const values = rows.map((each) => element("td", {}, shown(cells[each])));
    return element("tr", { className }, element("th", {}, label), ...values);
  });
  const head = element("tr", {}, element("td"), ...rows.map((each) => element("th", {}, heading(each))));
  return element("table", {}, head, ...lines);
}

const panelTitle = element("strong", { ariaLive: "polite" });
const panelBody = element("div", { className: "values" });
const panelButton = (text, ariaLabel, onclick) => element("button", { ariaLabel, title: ariaLabel, onclick }, text);
panel.append(
  element(
    "div",
    { className: "bar" },
    panelTitle,
    panelButton("‹", "Next better trial", () => pinNext(-1)),
    panelButton("›", "Next worse trial", () => pinNext(1)),
    panelButton("×", "Unpin", () => pinned.set(null)),
  ),
  panelBody,
);

pinned.follow((trial) => {
  const row = rowOf.get(trial);
  panel.hidden = row === undefined;
  if (panel.hidden) return;
  panelTitle.replaceChildren(`Trial ${trial}: ${stateOf(row)}`);
  const why = element("div", { className: "why" }, column("reason")?.cells[row] ?? "", errorOf(row));
  panelBody.replaceChildren(why, comparisonTable(row));
  breakLinesWell(panelBody);
});

for (const button of document.querySelectorAll("[data-trial]")) {
  button.onclick = () => togglePin(Number(button.dataset.trial));
}
addEventListener("keydown", ({ key }) => key === "Escape" && pinned.set(null));
addEventListener("scroll", () => (tooltip.hidden = true));
