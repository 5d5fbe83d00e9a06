// The page of `diff`. comparison/diff_page.py has worked out every figure; this only shows them.

const facts = JSON.parse(byId("facts").textContent);
const amount = facts.unit === "seconds" ? seconds : percent;
const changeOf = ({ before, after }) => after - before;
const signed = (change) => `${change < 0 ? "−" : "+"}${facts.unit === "seconds" ? seconds(Math.abs(change)) : `${(100 * Math.abs(change)).toFixed(1)} pt`}`;
const CALLERS_SHOWN = 2; // rows above the box that the graph is zoomed to

/** Widths are those of one side. The larger a box's relative change, the deeper its colour. */
class ChangeFlame extends Flame {
  constructor(onZoom) {
    super((box) => onZoom(box.node));
    this.nodes = facts.boxes.map(([parent, group, before, after, isReal], node) => ({ node, above: parent, group, before, after, isReal, below: [], depth: 0 }));
    for (const each of this.nodes.slice(1)) {
      this.nodes[each.above].below.push(each);
      each.depth = this.nodes[each.above].depth + 1;
    }
    this.view.scroller.style.maxHeight = `min(55vh, ${16.5 * ROW}px)`;
  }

  /** Zoom to a node, or to the nearest of its callers that has any width on that side. */
  rebuild(side, node) {
    this.side = side;
    this.root = { ...this.nodes[0], item: ALL, start: 0, total: this.nodes[0][side] };
    const path = [];
    for (; node > 0; node = this.nodes[node].above) path.push(node);
    let box = this.root;
    for (const wanted of path.reverse()) {
      const child = this.children(box).find((child) => child.node === wanted);
      if (!child) break;
      box = child;
    }
    this.deepest = this.nodes.reduce((most, each) => Math.max(most, each[side] ? each.depth : 0), 0);
    this.view.begin(Math.max(this.deepest + 1, 4) * ROW);
    this.zoom(box);
  }

  children(box) {
    const made = (each) => ({ ...each, item: facts.functions[each.group], parent: box, total: each[this.side] });
    return box.children ?? this.arrange(box, box.below.filter((each) => each[this.side]).map(made));
  }

  foundGroups() {
    return this.found;
  }

  inkOf(box) {
    const part = Math.abs(changeOf(box)) / Math.max(box.before, box.after);
    return box.isReal ? `${changeOf(box) > 0 ? "grew" : "shrank"}-${1 + (part >= 0.25) + (part >= 0.6)}` : "steady";
  }

  figures(box) {
    return [`${amount(box.before)} before, ${amount(box.after)} after`, `${signed(changeOf(box))}${box.isReal ? "" : ", within the noise"}`];
  }
}

function changeColumns(rows, name, extra = []) {
  const largest = rows.reduce((most, row) => Math.max(most, Math.abs(changeOf(row))), 0) || 1;
  const change = (row) => {
    if (row.before === null || row.after === null) return "";
    if (row.isLine || row.significant === false) return make("div", "meter steady plain", signed(changeOf(row)));
    return meter(Math.abs(changeOf(row)) / largest, changeOf(row) > 0 ? "grew-3" : "shrank-3", make("b", "", signed(changeOf(row))));
  };
  const side = (title, key) => ({ title, className: "amount", value: (row) => row[key], cell: (row) => (row[key] === null ? "" : amount(row[key])) });
  return [{ title: "Change", className: "share", value: (row) => Math.abs(changeOf(row)), cell: change }, side("Before", "before"), side("After", "after"), ...extra, name];
}

class DiffPage {
  constructor() {
    Object.assign(this, { side: "after", node: 0, picked: -1, everything: false });
    this.flame = new ChangeFlame((node) => this.go({ node }));
    this.rows = facts.rows.map((row) => ({ ...row, group: row.function, item: facts.functions[row.function] }));
    this.mineRows = facts.mine.flatMap((row) => [row, ...row.lines.map((line) => ({ ...line, item: row.item, isLine: true }))]);
    this.mineRows.forEach((row, group) => Object.assign(row, { group, function: this.functionLike(row.item) }));
    [this.mine, this.functions] = ["my-changes", "functions"].map((id) => new Table(byId(id), (row) => (this.pick(row), this.flame.reveal())));
    this.describe();
    this.listen();
    const first = this.mineRows.find((row) => row.function >= 0) ?? this.rows.find(isLeading);
    if (first) this.pick(first);
    else this.go({});
  }

  /** The two tables may cut a function's name and its file's path at different places. */
  functionLike({ name, place }) {
    const ends = (a, b, separator) => a === b || a.endsWith(separator + b) || b.endsWith(separator + a);
    return this.rows.find(({ item }) => ends(item.name, name, ".") && ends(item.place, place, "/"))?.function ?? -1;
  }

  describe() {
    byId("about").replaceChildren(make("span", "headline", facts.headline));
    byId("warnings").append(...facts.remarks.map((text) => make("li", "", text)));
    byId("notes").textContent = facts.notes;
    byId("mine-section").hidden = !facts.mine.length;
    byId("flame-legend").append(...legend([["grew-3", "Grew"], ["shrank-3", "Shrank"], ["steady", "Within the noise"]]));
    const [before, after] = facts.runs;
    if (facts.unit === "seconds") showFigures([["thread time before", seconds(before.sampled)], ["after", seconds(after.sampled)]]);
  }

  /** Zoom to the caller of the place where a function changed most, on the side where it is wider. */
  pick(row) {
    const direction = Math.sign(changeOf(this.mineRows.find((each) => each.item === row.item) ?? row));
    const places = this.flame.nodes.filter(({ group }) => group === row.function && group >= 0);
    const [place] = places.sort((a, b) => direction * (changeOf(b) - changeOf(a)));
    if (!place) return this.go({ picked: row.function });
    this.go({ picked: row.function, side: place.after >= place.before ? "after" : "before", node: place.above });
    const { flame } = this;
    flame.view.scroller.scrollTop = (flame.zoomed.depth - CALLERS_SHOWN) * ROW;
    flame.moveTo(flame.children(flame.zoomed).find(({ node }) => node === place.node) ?? flame.zoomed);
  }

  go(changes) {
    Object.assign(this, changes);
    keepingFocus(() => this.show("side" in changes || "node" in changes || !this.flame.root));
  }

  show(isGraphChanged) {
    const { flame } = this;
    const test = textTest(byId("search").value);
    flame.found = test && facts.functions.map(test);
    if (isGraphChanged) flame.rebuild(this.side, this.node);
    flame.view.redraw();
    byId("reset").hidden = flame.zoomed === flame.root;
    for (const side of ["before", "after"]) byId(side).setAttribute("aria-pressed", this.side === side);
    byId("everything").setAttribute("aria-pressed", this.everything);
    const isPicked = (row) => row.function === this.picked && row.function >= 0 && !row.isLine;
    const lineName = (row) => make("span", "name sub", row.name, make("code", "", row.text));
    const name = { title: "Function", cell: (row) => (row.isLine ? lineName(row) : named(row.item)) };
    // Lines stay below their functions, so this table keeps its order.
    const fixed = changeColumns(facts.mine, name).map((column) => ({ ...column, value: null }));
    this.mine.show(fixed, this.mineRows.filter((row) => !test || test(row.item)), isPicked);
    const rows = this.rows.filter((row) => (test ? test(row.item) : this.everything || isLeading(row)));
    const ownChange = (row) => row.own_after - row.own_before;
    const own = { title: "Own change", className: "amount", hint: "In the function itself, without its callees", value: (row) => Math.abs(ownChange(row)), cell: (row) => (ownChange(row) ? signed(ownChange(row)) : "") };
    this.functions.show(changeColumns(this.rows, name, [own]), rows, isPicked);
    byId("matched").textContent = test ? `${counted(rows.length, "function")} found` : "";
    const counts = [[this.rows.filter((row) => row.significant && row.passes_on), "that only call these"], [this.rows.filter((row) => !row.significant), "within the noise"]];
    const left = counts.filter(([rows]) => rows.length).map(([rows, words]) => `${whole(rows.length)} ${words}`);
    const hint = "Each function includes the time of its callees.";
    byId("left-out").textContent = test || this.everything || !left.length ? hint : `${hint} Not shown: ${left.join(", ")}.`;
  }

  listen() {
    for (const side of ["before", "after"]) byId(side).addEventListener("click", () => this.go({ side }));
    byId("reset").addEventListener("click", () => this.go({ node: 0 }));
    byId("everything").addEventListener("click", () => this.go({ everything: !this.everything }));
    byId("search").addEventListener("input", () => this.go({}));
    const stepBack = () => {
      const isSearching = byId("search").value || document.activeElement === byId("search");
      byId("search").value = "";
      if (isSearching) byId("flame").focus({ preventScroll: true });
      this.go(isSearching ? {} : { node: 0 });
    };
    listenForKeys({ b: "before", a: "after" }, { redraw: () => this.flame.view.redraw(), stepBack });
  }
}

function isLeading(row) {
  return row.significant && !row.passes_on;
}

new DiffPage();
document.body.removeAttribute("aria-busy");
