// These files are joined into one module. Users' text only ever becomes text nodes.

const { config, channels, datasets, sections, table } = JSON.parse(document.getElementById("data").textContent);

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

const link = (text, onclick) => element("button", { className: "link", onclick }, text);
const column = (role) => table.columns.find((each) => each.role === role);
const columns = (role) => table.columns.filter((each) => each.role === role);
const trials = column("trial")?.cells ?? []; // best first
const rowOf = new Map(trials.map((trial, row) => [trial, row]));

function shown(cell) {
  if (typeof cell !== "number" || Number.isInteger(cell)) return String(cell ?? "");
  const rounded = Number(cell.toPrecision(5));
  return Math.abs(rounded) < 1e-3 ? Number(cell.toPrecision(4)).toExponential() : String(rounded);
}

function stateOf(row) {
  const length = column(`${table.unit}s`)?.cells[row];
  const recovered = column("recovered")?.cells[row] ? " (recovered)" : "";
  return column("status").cells[row] + (length ? ` after ${table.unit} ${shown(length)}` : "") + recovered;
}

function errorOf(row) {
  const [text, traceback] = [column("error")?.cells[row], table.tracebacks[trials[row]]];
  if (!text || !traceback || traceback.trim() === text) return text ?? "";
  return element("details", {}, element("summary", {}, text), element("pre", {}, traceback));
}

// A browser would break a line inside "1e-5", and not after the dots of "model.encoder.lr".
function breakLinesWell(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  const dotted = (text) => text.split(/(?<=[a-z_][./])(?=[a-z])/i).flatMap((part, index) => (index ? [element("wbr"), part] : [part]));
  for (const node of nodes.filter((each) => !each.parentElement.closest("pre, .number"))) {
    const parts = node.data.split(/(-?\b\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d+)?\b)/);
    const pieces = parts.flatMap((part, index) => (index % 2 ? [element("span", { className: "whole" }, part)] : dotted(part)));
    if (pieces.length > 1) node.replaceWith(...pieces);
  }
  return root;
}

// A value that several parts of the page follow.
function observable(value) {
  const followers = [];
  return {
    get: () => value,
    follow: (follower) => followers.push(follower),
    set(next) {
      value = next;
      followers.forEach((follower) => follower(next));
    },
  };
}

const pinned = observable(null); // a trial
const brushed = observable(null); // the set of trials inside the parallel coordinates' ranges

breakLinesWell(document.querySelector("main"));
for (const block of document.querySelectorAll(".copyable")) {
  const [text, button] = block.children;
  button.onclick = async () => {
    getSelection().selectAllChildren(text); // where the clipboard is refused, Ctrl-C is left
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  };
}
