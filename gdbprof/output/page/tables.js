// The tables of functions, libraries and lines, and the account of merge quality.

const PAGE_ROWS = 50;
const QUALITIES = {
  exact: ["exact", "the native stack is whole, and each Python frame is tied to it by address"],
  ordered: ["native", "paired by order; the counts agree"],
  partial: ["doubt", "a stack is cut, or the two disagree; a marker shows where"],
};

class Table {
  constructor(element, columns, onPick) {
    Object.assign(this, { element, columns, onPick, order: columns[0], limit: PAGE_ROWS });
    element.addEventListener("keydown", (event) => {
      const row = event.target.closest("tbody tr");
      const next = { ArrowDown: row?.nextSibling, ArrowUp: row?.previousSibling }[event.key];
      if (next) next.focus();
      else if (row && (event.key === "Enter" || event.key === " ")) row.click();
      else return;
      event.preventDefault();
    });
  }

  /** Its order, length, scrolling and focus stay as they are. */
  show(rows, counts, heading, picked) {
    Object.assign(this, { rows, counts, heading, picked });
    this.render();
  }

  render() {
    const { order, element } = this;
    const focused = element.contains(document.activeElement) ? document.activeElement.dataset.key : null;
    const scrolled = element.scrollTop;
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
    element.scrollTop = scrolled;
    if (focused) (element.querySelector(`[data-key="${focused}"]`) ?? body.lastChild)?.focus({ preventScroll: true });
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
    const { kind } = row.item;
    const meters = this.columns.map((column) => {
      const share = row[column] / this.counts.weight;
      const range = interval(row[column], row.squares[column], this.counts);
      const meter = make("div", "meter", make("b", "", percent(share)), make("span", "range", range));
      meter.style.setProperty("--share", percent(share));
      meter.style.setProperty("--fill", `var(--${kind})`);
      meter.title = counted(row[column], this.counts.noun);
      return make("td", "", meter);
    });
    return this.row(row, first, [...meters, nameCell(row.item, this.heading === "Line")]);
  }

  row(row, first, cells) {
    const line = make("tr", "", ...cells);
    line.dataset.key = row.group;
    line.tabIndex = first ? 0 : -1;
    if (this.picked && row.item.name === this.picked.name && row.item.place === this.picked.place) line.setAttribute("aria-current", "true");
    line.addEventListener("click", () => this.onPick(row));
    return line;
  }
}

/** Whatever has to be cut short, it is not the line's number. */
function nameCell({ kind, name, place, file, line }, placeFirst) {
  const where = line ? [make("span", "cut", file), make("span", "", `:${line}`)] : [make("span", "cut", place)];
  const parts = placeFirst
    ? [make("span", "name", ...where), make("span", "place", make("span", "cut", name))]
    : [make("span", "name", make("span", "cut", name)), make("span", "place", ...where)];
  const cell = make("td", "", make("div", "named", swatch(kind), ...parts));
  cell.title = `${name} ${place}`;
  return cell;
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
