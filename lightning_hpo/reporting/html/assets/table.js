// The table of trials. A trial's reason or error has a line of its own, under its values.

const ROWS_AT_A_TIME = 200;

function makeTable(section) {
  const state = { by: null, direction: 1, filter: parseFilter(""), count: ROWS_AT_A_TIME };
  const [body, footer] = [element("tbody"), element("footer", { ariaLive: "polite" })];
  const collator = new Intl.Collator(undefined, { numeric: true });
  const across = table.columns.filter(({ role }) => role !== "reason" && role !== "error");
  const classes = new Map(
    across.map((each) => {
      const isNumber = each.cells.every((cell) => typeof cell !== "string");
      return [each, each.role + (isNumber ? " number" : "")];
    }),
  );
  let listed = []; // the trials that pass, in their order

  function compare(first, second) {
    const [a, b] = [state.by.cells[first], state.by.cells[second]];
    if (a === null || b === null) return (a === null) - (b === null); // empty cells come last
    const areNumbers = typeof a === "number" && typeof b === "number";
    return state.direction * (areNumbers ? a - b : collator.compare(a, b));
  }

  function makeRow(trial) {
    const row = rowOf.get(trial);
    const cells = across.map((each) => {
      const text = shown(each.cells[row]);
      const content = each.role === "trial" ? element("button", { ariaLabel: `Pin trial ${text}` }, text) : text;
      return element("td", { className: classes.get(each), title: each.cells[row] ?? "" }, content);
    });
    const why = { reason: column("reason")?.cells[row], error: errorOf(row) };
    for (const [className, content] of Object.entries(why)) {
      if (content) cells.push(element("td", { className }, content));
    }
    const isFailed = column("status").cells[row] === "failed";
    const className = trial === table.best ? "best" : isFailed ? "failed" : "";
    const onclick = ({ target }) => {
      if (!target.closest("details")) togglePin(trial);
    };
    return breakLinesWell(element("tr", { className, onclick, trial }, ...cells));
  }

  function markPinned() {
    for (const row of body.children) row.classList.toggle("pinned", row.trial === pinned.get());
    return body.querySelector(".pinned");
  }

  function update(changes) {
    Object.assign(state, { count: ROWS_AT_A_TIME }, changes);
    const rows = [...trials.keys()].filter((row) => (brushed.get()?.has(trials[row]) ?? true) && state.filter.matches(row));
    if (state.by) rows.sort(compare);
    listed = rows.map((row) => trials[row]);
    body.replaceChildren(...listed.slice(0, state.count).map(makeRow));
    markPinned();
    footer.replaceChildren(`${body.children.length} of ${trials.length}`);
    if (state.filter.unknown.length) footer.append(`. No column is named ${state.filter.unknown.join(" or ")}.`);
    if (brushed.get()) footer.append(", as chosen in the parallel coordinates", link("Clear", clearRanges));
    if (listed.length > state.count) footer.append(link("Show more", () => update({ count: 3 * state.count })));
    headings.forEach((heading, index) => {
      const order = state.direction > 0 ? "ascending" : "descending";
      heading.ariaSort = across[index] === state.by ? order : null;
    });
  }

  const headings = across.map((each) => {
    const first = each.goal === "maximize" ? -1 : 1;
    const onclick = () => update({ by: each, direction: state.by === each ? -state.direction : first });
    const title = each.role === each.title ? each.title.replace("_", " ") : each.label;
    return element("th", { className: classes.get(each), onclick }, element("button", { title: each.title }, title));
  });
  const grid = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
  grid.style.gridTemplateColumns = `repeat(${across.length}, auto)`;
  const rows = element("div", { className: "rows" }, grid);
  const example = columns("parameter").find(({ cells }) => cells[0] !== null);
  const placeholder = `Filter: ${example ? `${example.title.split(".").at(-1)}=${shown(example.cells[0])} ` : ""}completed`;
  const oninput = ({ target }) => update({ filter: parseFilter(target.value) });
  section.querySelector(".heading").append(element("input", { type: "search", ariaLabel: "Filter", placeholder, oninput }));
  section.append(rows, footer);

  body.onkeydown = (event) => {
    const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    pinned.set(event.target.closest("tr").trial);
    pinNext(direction, listed);
    markPinned()?.querySelector("button").focus();
  };
  brushed.follow(() => update({}));
  pinned.follow((trial) => {
    const place = listed.indexOf(trial);
    if (place >= state.count) update({ count: place + 1 });
    const row = markPinned();
    if (!row) return;
    // Only the table scrolls, so that the chart in which the trial was chosen stays in sight.
    const top = row.getBoundingClientRect().top - rows.getBoundingClientRect().top;
    if (top < headings[0].offsetHeight || top + row.offsetHeight > rows.clientHeight) {
      rows.scrollTop += top - rows.clientHeight / 3;
    }
  });
  update({});
}

if (trials.length) makeTable(document.getElementById("trials"));
