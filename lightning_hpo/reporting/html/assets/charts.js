// Draws the charts, and finds the trial at a point of one.

const MOST_TRIALS_IN_SVG = 400; // a canvas is quicker, but does not print or zoom as well
const RESIZE_MILLISECONDS = 150;
const MOST_NARROW_WIDTH = 480;
const REACH = { mouse: 7, touch: 22 }; // pixels from a dot's centre
const isLarge = trials.length > MOST_TRIALS_IN_SVG;

const byRow = (columns) =>
  Object.values(columns)[0]?.map((_, row) => mapValues(columns, (cells) => cells[row])) ?? [];
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));

function unpack(packed) {
  const spec = { ...packed };
  if (spec.layer) spec.layer = spec.layer.map(unpack);
  if (spec.data?.columns) spec.data = { values: byRow(spec.data.columns) };
  if (spec.encoding) spec.encoding = mapValues(spec.encoding, (index) => channels[index]);
  return spec;
}

const sharedRows = mapValues(datasets, byRow);

function pointIn(holder, event) {
  const { left, top } = holder.firstElementChild.getBoundingClientRect();
  const [[x, y], padding] = [holder.view.origin(), holder.view.padding()];
  return [event.clientX - left - x - padding.left, event.clientY - top - y - padding.top];
}

// The nearest dot comes before whatever is drawn on top, such as another trial's line.
function datumAt(holder, event, item) {
  const [x, y] = pointIn(holder, event);
  const { view } = holder;
  let [nearest, least] = [item?.datum, REACH[event.pointerType] ?? REACH.mouse];
  for (const mark of view.scenegraph().root.items[0].items) {
    for (const dot of mark.marktype === "symbol" ? mark.items : []) {
      const distance = Math.hypot(dot.x - x, dot.y - y);
      const isInSight = dot.y >= 0 && dot.y <= view.height();
      if (distance <= least && isInSight && rowOf.has(dot.datum.trial)) [nearest, least] = [dot.datum, distance];
    }
  }
  return nearest;
}

function listenTo(holder) {
  const { view } = holder;
  const hover = (event, datum) => {
    showTooltip(event, datum);
    const trial = datum?.trial ?? -1;
    if (view.signal("hovered") !== trial) view.signal("hovered", trial).runAsync();
  };
  let pressed;
  view.addEventListener("pointermove", (event, item) => {
    if (event.pointerType !== "touch") hover(event, datumAt(holder, event, item));
  });
  view.addEventListener("pointerdown", (event, item) => (pressed = datumAt(holder, event, item)));
  holder.onpointerleave = (event) => event.pointerType !== "touch" && hover(event, null);
  holder.onclick = (event) => {
    if (holder.isBrushing) return;
    if (rowOf.has(pressed?.trial)) togglePin(pressed.trial);
    else showTooltip(event, pressed);
  };
  holder.onkeydown = (event) => {
    const direction = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    pinNext(direction);
  };
}

function themed(width) {
  const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
  const text = { labelColor: colour("text"), titleColor: colour("text") };
  return {
    background: "transparent",
    axis: { ...text, gridColor: colour("line") },
    legend: { ...text, columns: width < MOST_NARROW_WIDTH ? 3 : 0 },
    text: { color: colour("text") },
    title: { color: colour("text"), subtitleColor: colour("text") },
    style: { halo: { stroke: colour("card") }, median: { stroke: colour("ink") } },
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
    datasets: Object.fromEntries(spec.datasets.map((name) => [name, sharedRows[name]])),
    config: themed(width), // over the shared one
  };
  holder.view?.finalize();
  holder.view = null;
  const renderer = isLarge ? "canvas" : "svg";
  const options = { mode: "vega-lite", config, renderer, actions: false, defaultStyle: false, tooltip: false };
  const { view } = await vegaEmbed(holder, whole, options);
  holder.view = view;
  if (!holder.isConnected) return view.finalize(); // another view was chosen meanwhile
  listenTo(holder);
  showPinned(holder);
  if (spec.params.some(({ name }) => name === "ranges")) allowBrushing(holder);
  holder.style.minHeight = "";
  holder.classList.add("drawn");
}

function showPinned({ view }) {
  const trial = pinned.get() ?? -1;
  if (view && view.signal("pinned") !== trial) view.signal("pinned", trial).runAsync();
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
addEventListener("beforeprint", () => holders().filter((holder) => !holder.view).forEach(draw));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

pinned.follow(() => holders().forEach(showPinned));

// Sections, each with one or more views

const switches = [];

function fill(section, views) {
  const [note, charts] = [element("p", { className: "note" }), element("div")];
  const buttons = views.map(({ label }) =>
    element("button", { onclick: () => switches.forEach((each) => each(label)) }, label),
  );
  let current;
  const show = (label) => {
    const view = views.find((each) => each.label === label);
    if (!view || view === current) return;
    current = view;
    buttons.forEach((button, index) => (button.ariaPressed = views[index] === view));
    note.textContent = view.note;
    // Each keeps its place until it is drawn, so that the page does not jump.
    const heights = [...charts.children].map((holder) => holder.offsetHeight);
    for (const holder of charts.children) holder.view?.finalize();
    charts.replaceChildren(...view.charts.map((spec) => element("div", { className: "chart", tabIndex: 0, spec: unpack(spec) })));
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

for (const [id, views] of Object.entries(sections)) fill(document.getElementById(id), views);

for (const button of document.querySelectorAll("[data-view]")) {
  button.onclick = () => {
    switches.forEach((show) => show(button.dataset.view));
    const holder = holders().find(({ spec }) => spec.usermeta?.parameter === button.dataset.parameter);
    holder?.scrollIntoView({ block: "center" });
    holder?.focus({ focusVisible: true });
  };
}
