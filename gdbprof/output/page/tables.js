// A table that can be sorted, lengthened, clicked, and walked with the keyboard.
//
// A column has a `title`, a `cell` that makes the cell of a row, and perhaps a `className`, a `hint`
// and a `value` to sort by. A row has a `group` that identifies it.

const PAGE_ROWS = 50;

class Table {
  constructor(element, onPick) {
    Object.assign(this, { element, onPick, limit: PAGE_ROWS });
    element.addEventListener("keydown", (event) => {
      const row = event.target.closest("tbody tr");
      const next = { ArrowDown: row?.nextSibling, ArrowUp: row?.previousSibling }[event.key];
      if (next) next.focus();
      else if (row && (event.key === "Enter" || event.key === " ")) row.click();
      else return;
      event.preventDefault();
    });
  }

  /** Show these rows. The table keeps its order, length, scroll position and focus. */
  show(columns, rows, isPicked = () => false) {
    Object.assign(this, { columns, rows, isPicked });
    this.render();
  }

  get sortedBy() {
    return this.columns.find(({ title, value }) => value && title === this.order) ?? this.columns.find(({ value }) => value);
  }

  render() {
    const { element, sortedBy } = this;
    const focused = element.contains(document.activeElement) ? document.activeElement.dataset.key : null;
    const scrolled = element.scrollTop;
    const rows = [...this.rows];
    if (sortedBy) rows.sort((a, b) => sortedBy.value(b) - sortedBy.value(a) || b.total - a.total || 0);
    const head = make("tr", "", ...this.columns.map((column) => this.heading(column)));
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
    if (focused) (element.querySelector(`[data-key="${focused}"]`) ?? body.lastChild ?? element.querySelector("button"))?.focus({ preventScroll: true });
  }

  heading(column) {
    const { title, className = "", hint = "", value } = column;
    const cell = make("th", className, title);
    cell.title = hint;
    if (!value) return cell;
    const button = make("button", "", title);
    button.dataset.key = title;
    button.addEventListener("click", () => ((this.order = title), this.render()));
    cell.replaceChildren(button);
    if (column === this.sortedBy) cell.setAttribute("aria-sort", "descending");
    return cell;
  }

  line(row, first) {
    const line = make("tr", "", ...this.columns.map(({ cell, className = "" }) => make("td", className, cell(row))));
    line.dataset.key = row.group;
    line.tabIndex = first ? 0 : -1;
    if (this.isPicked(row)) line.setAttribute("aria-current", "true");
    line.addEventListener("click", () => this.onPick(row));
    return line;
  }
}

function titled(element, title) {
  element.title = title;
  return element;
}

/** A figure on a bar that is filled to a share of its length. */
function meter(share, ink, ...children) {
  const element = make("div", "meter", ...children);
  element.style.setProperty("--share", percent(share));
  element.style.setProperty("--fill", `var(--${ink})`);
  return element;
}

/** A frame's name and place. Either may be cut short, but never the line number. */
function named({ kind, name, place, file, line }, placeFirst) {
  const where = line ? [make("span", "cut", file), make("span", "", `:${line}`)] : [make("span", "cut", place)];
  const parts = placeFirst
    ? [make("span", "name", ...where), make("span", "place", make("span", "cut", name))]
    : [make("span", "name", make("span", "cut", name)), make("span", "place", ...where)];
  return titled(make("div", "named", swatch(kind), ...parts), `${name} ${place}`);
}
