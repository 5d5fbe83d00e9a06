// The columns of the tables of functions, libraries and lines; the table of a job's ranks; and the
// account of merge quality.

const QUALITIES = {
  exact: ["exact", "the native stack is whole, and each Python frame is tied to it by address"],
  ordered: ["native", "Python frames are matched to native frames by their order, and the counts agree"],
  partial: ["doubt", "a stack is cut off, or the Python and native stacks disagree; a marker shows where"],
};

const CPU_WAIT = { title: "CPU wait", className: "figures", hint: "The part of the share in which the thread was runnable, but had no CPU" };

/** `keys` are "own" or "total" or both. The wait for a CPU is part of the one that `table` is sorted by. */
function shareColumns(model, table, keys, heading) {
  const { weight, cpuWait } = model.counts;
  const columns = keys.map((key) => ({
    title: key === "own" ? "Own" : "Total",
    hint: key === "own" ? "In the function itself, without its callees" : "In the function and its callees",
    className: "share",
    value: (row) => row[key],
    cell: (row) => {
      const figures = [make("b", "", percent(row[key] / weight)), make("span", "range", model.range(row[key], row.squares[key]))];
      return titled(meter(row[key] / weight, row.item.kind, ...figures), model.size(row[key]));
    },
  }));
  const waitOf = (row) => (table.sortedBy.title === "Own" ? row.cpuWait : row.totalCpuWait);
  if (cpuWait[0] && !model.isMemory) columns.push({ ...CPU_WAIT, cell: (row) => (waitOf(row) ? percent(waitOf(row) / weight) : "") });
  return [...columns, { title: heading, cell: (row) => named(row.item, heading === "Line") }];
}

/** The runs of a job, those that are out of line first. It shows what the page opened on. */
class Ranks {
  constructor({ facts, amount }, onPick) {
    this.table = new Table(byId("ranks"), onPick);
    this.rows = facts.runs.map((run, group) => ({ ...run, group }));
    this.rows.sort((a, b) => (a.place ?? Infinity) - (b.place ?? Infinity) || 0);
    const noun = facts.runs.every(({ isRank }) => isRank) ? "Rank" : "Recording";
    const longest = this.rows.reduce((most, row) => Math.max(most, row.seconds), 0) || 1;
    const stragglers = this.rows.filter(({ differences }) => differences.length);
    const name = ({ name, host }) => titled(make("span", "name", name, make("span", "place", host)), `${name} ${host}`);
    const finding = ({ differences, hottest }) =>
      differences.length ? make("ul", "differences", ...differences.map((text) => make("li", "", text))) : make("span", "hint", hottest);
    this.columns = [
      { title: noun, className: "wide", cell: name },
      { title: "Sampled", className: "share", cell: (row) => meter(row.seconds / longest, "python", make("b", "", amount(row.seconds))) },
      { title: stragglers.length ? "How it differs, or else its hottest function" : "Hottest function", className: "wrapped", cell: finding },
    ];
    byId("ranks-section").hidden = this.rows.length < 2;
    byId("ranks-heading").textContent = `${noun}s`;
    byId("run-name").textContent = noun;
    const names = clipped(stragglers.map(({ name }) => name).join(", "), 100);
    const even = facts.comparesRuns ? `None of the ${this.rows.length} is out of line with the rest` : "";
    byId("stragglers").textContent = stragglers.length ? `Out of line: ${names}` : even;
    byId("stragglers").className = stragglers.length ? "flag" : "hint";
  }

  show(picked) {
    this.table.show(this.columns, this.rows, (row) => row.group === picked);
  }
}

function showVerdicts({ facts, counts }) {
  const bar = make("div", "stacked");
  const list = make("ul", "");
  for (const [quality, [ink, meaning]] of Object.entries(QUALITIES)) {
    const verdicts = facts.verdicts
      .map((verdict, i) => ({ ...verdict, count: counts.byVerdict[i] }))
      .filter((verdict) => verdict.quality === quality && verdict.count)
      .sort((a, b) => b.count - a.count);
    const count = verdicts.reduce((sum, verdict) => sum + verdict.count, 0);
    const reasons = verdicts.filter(({ why }) => why).map(({ why, count }) => make("p", "hint", `${whole(count)}: ${why}`));
    list.append(make("li", "", swatch(ink), make("b", "", `${whole(count)} ${quality}`), make("span", "hint", meaning), ...reasons));
    if (!count) continue;
    const part = bar.appendChild(make("i", ""));
    Object.assign(part.style, { flex: count, background: `var(--${ink})` });
  }
  byId("verdicts").replaceChildren(bar, list);
}
