// The table's filter. All terms must hold: `activation=relu lr<1e-3 stopped`.

const TERM = /(?:([^\s"<>=!]+|"[^"]*")\s*(<=|>=|!=|=|<|>)\s*)?("[^"]*"|\S+)/g;
const unquoted = (text) => text.replace(/^"(.*)"$/s, "$1").toLowerCase();
const asNumber = (text) => (text.trim() === "" ? NaN : Number(text));
const isWordCharacter = (character) => /[\p{L}\p{N}_]/u.test(character ?? "");

function equals(cell, wanted) {
  if (typeof cell === "number") return [cell, Number(shown(cell))].includes(asNumber(wanted));
  const text = shown(cell).toLowerCase();
  return text === wanted || text.endsWith(`.${wanted}`); // "relu" is "torch.nn.ReLU"
}

function holdsWord(cell, word) {
  const text = typeof cell === "string" ? cell.toLowerCase() : "";
  for (let at = text.indexOf(word); word && at >= 0; at = text.indexOf(word, at + 1)) {
    if (!isWordCharacter(text[at - 1]) && !isWordCharacter(text[at + word.length])) return true;
  }
  return false;
}

const OPERATORS = {
  "=": (cell, wanted) => wanted.split("|").some((each) => equals(cell, each)),
  "!=": (cell, wanted) => !OPERATORS["="](cell, wanted),
  "<": (cell, wanted) => typeof cell === "number" && cell < asNumber(wanted),
  ">": (cell, wanted) => typeof cell === "number" && cell > asNumber(wanted),
  "<=": (cell, wanted) => typeof cell === "number" && cell <= asNumber(wanted),
  ">=": (cell, wanted) => typeof cell === "number" && cell >= asNumber(wanted),
};

function columnsNamed(name) {
  const title = (each) => each.title.toLowerCase();
  const exact = table.columns.filter((each) => title(each) === name || each.role === name);
  return exact.length ? exact : table.columns.filter((each) => title(each).endsWith(`.${name}`));
}

function bareTerm(word) {
  if (!Number.isNaN(asNumber(word))) {
    const searched = [column("trial"), ...columns("parameter")];
    return (row) => searched.some(({ cells }) => equals(cells[row], word));
  }
  const isInError = (row) => column("error")?.cells[row]?.toLowerCase().includes(word) && word.length > 4;
  return (row) => isInError(row) || table.columns.some(({ cells }) => holdsWord(cells[row], word));
}

// Gives a test for rows, and the names that no column has.
function parseFilter(text) {
  const unknown = [];
  const tests = [...text.matchAll(TERM)].map(([, name, operator, value]) => {
    const wanted = unquoted(value.replace(/,$/, ""));
    if (!operator) return bareTerm(wanted);
    const named = columnsNamed(unquoted(name));
    if (!named.length) unknown.push(name);
    return (row) => named.some(({ cells }) => OPERATORS[operator](cells[row], wanted));
  });
  return { matches: (row) => tests.every((test) => test(row)), unknown };
}
