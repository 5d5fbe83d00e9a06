// The tables of functions, libraries and lines, and the account of merge quality.

const PAGE_ROWS = 50;
const QUALITIES = {
  exact: ["exact", "the native stack is whole, and each Python frame is tied to it by address"],
  ordered: ["native", "paired by order; the counts agree"],
  partial: ["doubt", "a stack is cut, or the two disagree; a marker shows where"],
};

class Table {
  constructor(element, columns, onPick) {
    Object.assign(this, { element, columns, onPick, order: "own" });
    element.addEventListener("keydown", (event) => {
      const row = event.target.closest("tbody tr");
      const next = { ArrowDown: row?.nextSibling, ArrowUp: row?.previousSibling }[event.key];
      if (next) next.focus();
      else if (row && (event.key === "Enter" || event.key === " ")) row.click();
      else return;
      event.preventDefault();
    });
  }

  show(rows, counts, heading, picked) {
    Object.assign(this, { rows, counts, heading, picked, limit: PAGE_ROWS });
    this.render();
  }

  render() {
    const { order, element } = this;
    const focused = element.contains(document.activeElement) ? document.activeElement.dataset.key : null;
    const rows = this.rows.sort((a, b) => b[order] - a[order] || b.total - a.total);
    const head = make("tr", "", ...this.columns.map((column) => this.sorter(column)), make("th", "", this.heading));
    const body = make("tbody", "");
    rows.slice(0, this.limit).forEach((row, i) => body.append(this.line(row, i === 0)));
    element.replaceChildren(make("table", "", make("thead", "", head), body));
    if (!rows.length) element.append(make("p", "hint", "Nothing to show."));
    if (rows.length > this.limit) {
      const more = make("button", "", `Show more (${whole(rows.length - this.limit)} left)`);
      more.dataset.key = "more";
      more.addEventListener("click", () => ((this.limit *= 4), this.render()));
      element.append(more);
    }
    if (focused) element.querySelector(`[data-key="${focused}"]`)?.focus();
  }

  sorter(column) {
    const button = make("button", "", { own: "Own", total: "Total" }[column]);
    button.title = column === "own" ? "As the innermost frame" : "Anywhere in the stack";
    button.dataset.key = column;
    button.addEventListener("click", () => ((this.order = column), this.render()));
    const cell = make("th", "share", button);
    if (column === this.order) cell.setAttribute("aria-sort", "descending");
    return cell;
  }

  line(row, first) {
    const { kind, name, place } = row.item;
    const meters = this.columns.map((column) => {
      const share = row[column] / this.counts.weight;
      const range = interval(row[column], row.squares[column], this.counts);
      const meter = make("div", "meter", make("b", "", percent(share)), make("span", "range", range));
      meter.style.setProperty("--share", percent(share));
      meter.style.setProperty("--fill", `var(--${kind})`);
      meter.title = `${whole(row[column])} ${this.counts.noun}`;
      return make("td", "", meter);
    });
    const [main, aside] = this.heading === "Line" ? [place, name] : [name, place];
    const cell = make("td", "", swatch(kind), make("span", "name", main), make("span", "place", aside));
    cell.title = `${name} ${place}`;
    const line = make("tr", "", ...meters, cell);
    line.dataset.key = row.group;
    line.tabIndex = first ? 0 : -1;
    if (row.item === this.picked) line.setAttribute("aria-current", "true");
    line.addEventListener("click", () => this.onPick(row));
    return line;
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
    const reasons = verdicts.filter(({ reason }) => reason).map(({ reason, count }) => `${reason} ${whole(count)}`);
    const words = make("span", "hint", reasons.length ? `${meaning} (${reasons.join(", ")})` : meaning);
    list.append(make("li", "", swatch(ink), make("b", "", `${whole(count)} ${quality}`), words));
    if (!count) continue;
    const part = bar.appendChild(make("i", ""));
    Object.assign(part.style, { flex: count, background: `var(--${ink})` });
  }
  byId("verdicts").replaceChildren(bar, list);
}
