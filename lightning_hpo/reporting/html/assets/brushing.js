// Choosing ranges in the parallel coordinates. A finger scrolls, unless it is asked to choose.

const LEAST_DRAG = 5; // pixels
const parallel = document.getElementById("parallel");
let ranges = []; // for each axis; they outlast a redraw

function setRanges(holder, next) {
  ranges = next;
  const all = holder.spec.params.find(({ name }) => name === "ranges").value.map((_, axis) => ranges[axis] ?? null);
  holder.view?.signal("ranges", all).runAsync();
  const holds = (at) => all.every((each, i) => !each || (at[i] !== null && each[0] <= at[i] && at[i] <= each[1]));
  const inside = holder.spec.data.values.filter(({ at }) => holds(at));
  if (all.some(Boolean)) brushed.set(new Set(inside.map(({ trial }) => trial)));
  else if (brushed.get()) brushed.set(null);
}

function clearRanges() {
  setRanges(parallel.querySelector(".chart"), []);
}

function allowBrushing(holder) {
  const { view } = holder;
  const place = (event) => {
    const [x, y] = pointIn(holder, event);
    const axis = Math.round(view.scale("x").invert(x));
    return { axis, at: Math.min(Math.max(view.scale("y").invert(y), -0.02), 1.02), away: Math.abs(view.scale("x")(axis) - x) };
  };
  const withRange = (axis, range) => Object.assign([...ranges], { [axis]: range });
  setRanges(holder, ranges);
  // Despite touch-action, Chromium takes a quick swipe for a fling, and spends the next tap on stopping it.
  let isAlongAxis = false;
  holder.ontouchmove = (event) => {
    if (isAlongAxis && event.cancelable) event.preventDefault();
  };
  holder.onpointerdown = (down) => {
    holder.isBrushing = isAlongAxis = false;
    if (down.button || (down.pointerType === "touch" && !parallel.classList.contains("choosing"))) return;
    const [start, before, dragging] = [place(down), ranges, new AbortController()];
    const listen = (name, listener) => addEventListener(name, listener, { signal: dragging.signal });
    listen("pointermove", (event) => {
      const [across, along] = [event.clientX - down.clientX, event.clientY - down.clientY].map(Math.abs);
      holder.isBrushing ||= along > LEAST_DRAG;
      isAlongAxis ||= along > across;
      if (holder.isBrushing) setRanges(holder, withRange(start.axis, [start.at, place(event).at].sort((a, b) => a - b)));
    });
    listen("pointerup", () => {
      dragging.abort();
      if (holder.isBrushing || !ranges[start.axis] || start.away > 2 * LEAST_DRAG) return;
      holder.isBrushing = true; // so that this click pins nothing
      setRanges(holder, withRange(start.axis, null));
    });
    listen("pointercancel", () => {
      dragging.abort();
      setRanges(holder, before);
    });
  };
}

if (parallel) {
  const toggle = link("Choose by touch", () => (toggle.ariaPressed = parallel.classList.toggle("choosing")));
  toggle.classList.add("for-touch");
  toggle.hidden = !navigator.maxTouchPoints;
  const [status, clear] = [element("span"), link("Clear", clearRanges)];
  clear.hidden = true;
  brushed.follow((chosen) => {
    clear.hidden = !chosen;
    status.textContent = chosen ? `${chosen.size} chosen` : "";
  });
  parallel.append(element("p", { className: "controls" }, toggle, status, clear));
}
