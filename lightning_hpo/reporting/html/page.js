// Draws the charts and the table. Users' text only ever becomes text nodes.

const { config, datasets, sections, table } = JSON.parse(document.getElementById("data").textContent);
const ROWS_AT_A_TIME = 200;
const MOST_TRIALS_IN_SVG = 400; // a canvas is quicker, but does not print or zoom as well
const MOST_PARAMETERS_IN_A_TOOLTIP = 12;
const RESIZE_MILLISECONDS = 150;
const MOST_NARROW_WIDTH = 480;

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

const column = (role) => table.columns.find((each) => each.role === role);
const trials = column("trial")?.cells ?? [];
const isLarge = trials.length > MOST_TRIALS_IN_SVG;
const rowOf = new Map(trials.map((trial, row) => [trial, row]));

function shown(cell) {
  if (typeof cell !== "number" || Number.isInteger(cell)) return String(cell ?? "");
  const rounded = Number(cell.toPrecision(5));
  return Math.abs(rounded) < 1e-3 ? Number(cell.toPrecision(4)).toExponential() : String(rounded);
}

// The tooltip

const tooltip = document.getElementById("tooltip");

function describe({ trial, note }) {
  const row = rowOf.get(trial);
  if (row === undefined) return note ? [note] : [];
  const length = column("epochs") ?? column("reports");
  const after = length?.cells[row] ? ` after ${length.title.slice(0, -1)} ${shown(length.cells[row])}` : "";
  const lines = [column("reason")?.cells[row], column("error")?.cells[row], note].filter(Boolean);
  const given = (role) => table.columns.filter((each) => each.role === role && each.cells[row] !== null);
  const pairs = [
    ...given("score").map((each, index) => [`${index ? "" : "best "}${each.title}`, each]),
    ...given("parameter").slice(0, MOST_PARAMETERS_IN_A_TOOLTIP).map((each) => [each.title, each]),
  ].flatMap(([title, { cells }]) => [element("dt", {}, title), element("dd", {}, shown(cells[row]))]);
  return [
    element("strong", {}, `Trial ${trial}: ${column("status").cells[row]}${after}`),
    ...lines.map((line) => element("p", {}, line)),
    element("dl", {}, ...pairs),
  ];
}

function point(view, event, datum) {
  const content = datum ? describe(datum) : [];
  tooltip.replaceChildren(...content);
  tooltip.hidden = !content.length;
  const beside = (at, size, room) => `${Math.max(at + 14 + size > room ? at - 14 - size : at + 14, 4)}px`;
  tooltip.style.left = beside(event.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = beside(event.clientY, tooltip.offsetHeight, innerHeight);
  const trial = datum?.trial ?? -1;
  if (view.signal("hovered") !== trial) view.signal("hovered", trial).runAsync();
}

// Charts

function themed(width) {
  const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
  const text = { labelColor: colour("text"), titleColor: colour("text") };
  return {
    background: "transparent",
    axis: { ...text, gridColor: colour("line") },
    legend: { ...text, columns: width < MOST_NARROW_WIDTH ? 3 : 0 },
    text: { color: colour("text") },
    title: { color: colour("text"), subtitleColor: colour("text") },
    style: { halo: { stroke: colour("card") } },
    range: { ramp: ["good", "middling", "bad"].map(colour) },
  };
}

async function draw(holder) {
  const { spec } = holder;
  const width = Math.max(holder.clientWidth, spec.usermeta?.leastWidth ?? 0);
  const whole = {
    ...spec,
    width,
    padding: 2,
    autosize: { type: "fit-x", contains: "padding" },
    datasets: Object.fromEntries(spec.datasets.map((name) => [name, datasets[name]])),
    config: themed(width), // over the shared one
  };
  holder.view?.finalize();
  const renderer = isLarge ? "canvas" : "svg";
  const options = { mode: "vega-lite", config, renderer, actions: false, defaultStyle: false, tooltip: false };
  const { view } = await vegaEmbed(holder, whole, options);
  holder.view = view;
  view.addEventListener("pointermove", (event, item) => point(view, event, item?.datum));
  view.addEventListener("pointerdown", (event, item) => point(view, event, item?.datum));
  holder.onpointerleave = (event) => event.pointerType !== "touch" && point(view, event, null);
  if (spec.params.some(({ name }) => name === "ranges")) allowDragging(holder, view);
  holder.style.minHeight = "";
  holder.classList.add("drawn");
}

// The charts of a large sweep are slow to draw, so each waits until it comes near.
const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearing.unobserve(target);
      draw(target);
    }
  },
  { rootMargin: isLarge ? "100%" : "10000%" },
);
const holders = () => [...document.querySelectorAll(".chart")];
const redraw = () => holders().forEach((holder) => nearing.observe(holder));
let [pageWidth, resizing] = [innerWidth, null];
addEventListener("resize", () => {
  if (pageWidth === innerWidth) return;
  clearTimeout(resizing);
  [pageWidth, resizing] = [innerWidth, setTimeout(redraw, RESIZE_MILLISECONDS)];
});
addEventListener("scroll", () => (tooltip.hidden = true));
addEventListener("beforeprint", () => holders().filter((holder) => !holder.view).forEach(draw));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

function allowDragging(holder, view) {
  const place = (event) => {
    const { left, top } = holder.firstElementChild.getBoundingClientRect();
    const [x, y] = view.origin();
    const at = view.scale("y").invert(event.clientY - top - y - view.padding().top);
    const axis = Math.round(view.scale("x").invert(event.clientX - left - x - view.padding().left));
    return [axis, Math.min(Math.max(at, -0.02), 1.02)];
  };
  const choose = (axis, range) => {
    const ranges = view.signal("ranges").map((each, index) => (index === axis ? range : each));
    view.signal("ranges", ranges).runAsync();
    const holds = (at) => ranges.every((each, i) => !each || (at[i] !== null && each[0] <= at[i] && at[i] <= each[1]));
    const inside = holder.spec.data.values.filter(({ at }) => holds(at));
    listing.choose(ranges.some(Boolean) ? new Set(inside.map(({ trial }) => trial)) : null);
  };
  listing.choose(null);
  holder.firstElementChild.onpointerdown = (down) => {
    const [axis, from] = place(down);
    const drag = (event) => choose(axis, [from, place(event)[1]].sort((a, b) => a - b));
    const dragging = new AbortController();
    choose(axis, null);
    addEventListener("pointermove", drag, { signal: dragging.signal });
    for (const end of ["pointerup", "pointercancel"]) {
      addEventListener(end, () => dragging.abort(), { signal: dragging.signal });
    }
  };
}

// Sections, each with one or more views

const switches = [];

function fill(section, views) {
  const [note, charts] = [element("p", { className: "note" }), element("div")];
  const buttons = views.map(({ label }) =>
    element("button", { onclick: () => switches.forEach((each) => each(label)) }, label),
  );
  const show = (label) => {
    const view = views.find((each) => each.label === label);
    if (!view) return;
    buttons.forEach((button, index) => (button.ariaPressed = views[index] === view));
    note.textContent = view.note;
    // Each keeps its place until it is drawn, so that the page does not jump.
    const heights = [...charts.children].map((holder) => holder.offsetHeight);
    for (const holder of charts.children) holder.view?.finalize();
    charts.replaceChildren(...view.charts.map((spec) => element("div", { className: "chart", spec })));
    charts.className = `charts ${{ 1: "", 4: "four" }[view.charts.length] ?? "several"}`;
    [...charts.children].forEach((holder, index) => {
      holder.style.minHeight = `${heights[index] ?? holder.spec.height + 50}px`;
      nearing.observe(holder);
    });
  };
  if (views[0].label) {
    section.querySelector(".heading").append(element("div", { className: "views" }, ...buttons));
  }
  section.append(charts, note);
  switches.push(show);
  show((views.find((view) => view.is_first) ?? views[0]).label);
}

// The table

function makeListing(section) {
  const state = { by: null, direction: 1, words: "", chosen: null, count: ROWS_AT_A_TIME };
  const [body, footer] = [element("tbody"), element("footer")];
  const collator = new Intl.Collator(undefined, { numeric: true });
  const classes = new Map(
    table.columns.map((each) => {
      const isNumber = each.cells.every((cell) => typeof cell !== "string");
      return [each, each.role + (isNumber ? " number" : "")];
    }),
  );

  function compare(first, second) {
    const [a, b] = [state.by.cells[first], state.by.cells[second]];
    if (a === null || b === null) return (a === null) - (b === null); // empty cells come last
    const areNumbers = typeof a === "number" && typeof b === "number";
    return state.direction * (areNumbers ? a - b : collator.compare(a, b));
  }

  function cell(each, row) {
    const text = shown(each.cells[row]);
    const traceback = each.role === "error" && table.tracebacks[trials[row]];
    const content = traceback
      ? element("details", {}, element("summary", {}, text), element("pre", {}, traceback))
      : text;
    return element("td", { className: classes.get(each), title: each.cells[row] ?? "" }, content);
  }

  function update(changes) {
    Object.assign(state, { count: ROWS_AT_A_TIME }, changes);
    const matches = (row) => table.columns.some(({ cells }) => shown(cells[row]).toLowerCase().includes(state.words));
    const rows = [...trials.keys()].filter((row) => (state.chosen?.has(trials[row]) ?? true) && matches(row));
    if (state.by) rows.sort(compare);
    body.replaceChildren(
      ...rows.slice(0, state.count).map((row) => {
        const isFailed = column("status").cells[row] === "failed";
        const className = trials[row] === table.best ? "best" : isFailed ? "failed" : "";
        return element("tr", { className }, ...table.columns.map((each) => cell(each, row)));
      }),
    );
    const more = element("button", { onclick: () => update({ count: 3 * state.count }) }, "Show more");
    const chosen = state.chosen ? ", as chosen in the parallel coordinates" : "";
    footer.replaceChildren(`${body.children.length} of ${trials.length}${chosen}`, rows.length > state.count ? more : "");
    headings.forEach((heading, index) => {
      const order = state.direction > 0 ? "ascending" : "descending";
      heading.ariaSort = table.columns[index] === state.by ? order : null;
    });
  }

  const headings = table.columns.map((each) => {
    const onclick = () => update({ by: each, direction: state.by === each ? -state.direction : 1 });
    const title = each.role === each.title ? each.title.replace("_", " ") : each.title;
    return element("th", { className: classes.get(each), onclick }, element("button", {}, title));
  });
  const oninput = ({ target }) => update({ words: target.value.trim().toLowerCase() });
  const head = element("thead", {}, element("tr", {}, ...headings));
  section.querySelector(".heading").append(element("input", { type: "search", placeholder: "Filter", oninput }));
  section.append(element("div", { className: "rows" }, element("table", {}, head, body)), footer);
  update({});
  return { choose: (chosen) => chosen !== state.chosen && update({ chosen }) };
}

const listing = trials.length ? makeListing(document.getElementById("trials")) : null;
for (const [id, views] of Object.entries(sections)) fill(document.getElementById(id), views);
