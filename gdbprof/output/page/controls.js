// All that a reader can choose is one `view`, which is kept in the URL. The page is drawn from it.

// `function`, `library`, `line` and `focus` are indexes of groups, and `source` that of a listing.
const FIRST_VIEW = {
  ...{ process: -1, thread: -1, label: -1, state: 0, quality: -1, range: [] },
  ...{ invert: 0, lines: 0, focus: -1, zoom: [] },
  ...{ search: "", function: -1, library: -1, line: -1, libraries: 0, source: -1 },
};
const UNPICKED = { function: -1, library: -1, line: -1 };

function viewInUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  const numbers = (text) => text.split("_").filter(Boolean).map(Number).filter(Number.isFinite);
  const read = (text, usual) => (typeof usual === "string" ? text : Array.isArray(usual) ? numbers(text) : (numbers(text)[0] ?? usual));
  return Object.fromEntries(Object.entries(FIRST_VIEW).map(([key, usual]) => [key, given.has(key) ? read(given.get(key), usual) : usual]));
}

function urlOf(view) {
  const text = (value) => [value].flat().join("_");
  const changed = Object.entries(view).filter(([key, value]) => text(value) !== text(FIRST_VIEW[key]));
  return `#${new URLSearchParams(changed.map(([key, value]) => [key, text(value)]))}`;
}

class Page {
  constructor(model) {
    this.model = model;
    this.menus = new Menus(model);
    const setRange = (range) => this.go({ range: range?.map(Math.round) ?? [] });
    this.flame = new Flame(model, (zoom, label) => this.go({ zoom, ...this.sourceOf(model.labels[label]) }));
    this.timeline = new Timeline(model, setRange, (thread) => this.go({ thread }));
    this.source = new SourcePane(model, (row) => this.pickMine(row));
    this.mine = new MyLines((row) => this.pickMine(row));
    this.functions = new Table(byId("functions"), ["own", "total"], (row) => this.pickGroup(row));
    this.lines = new Table(byId("lines"), ["own"], ({ group }) => this.pickLine(group));
    [this.callers, this.callees] = ["callers", "callees"].map((id) => new Table(byId(id), ["total"], ({ item }) => this.pickFunction(item.label)));
    describeRun(model, this.timeline);
    this.listen();
    this.show(viewInUrl());
  }

  /** Back undoes a change, unless it `amends` the last one, as each further letter typed does. */
  go(changes, amends = false) {
    const view = { ...this.view, ...changes };
    try {
      if (urlOf(view) !== urlOf(this.view)) history[amends ? "replaceState" : "pushState"](null, "", urlOf(view));
    } catch {
      // Inside a notebook the page has no URL of its own.
    }
    this.show(view);
  }

  show(view) {
    const { model, flame, menus } = this;
    const before = this.view;
    const has = (...keys) => !before || keys.some((key) => String(view[key]) !== String(before[key]));
    this.view = view;
    const isRecounted = has("process", "thread", "label", "state", "quality", "range");
    if (isRecounted) {
      const filter = menus.choose(view);
      model.count(filter);
      this.times = lineTimes(model);
      this.timeline.show(menus.lanes, Number(byId("thread").value), filter.range, menus.withOrigin);
      for (const chart of this.timeline.charts) chart.show(menus.process ? menus.lanes.map((lane) => model.facts.lanes[lane]) : null);
      byId("range").hidden = !filter.range;
      byId("range").textContent = `${view.range.map((time) => seconds(time / 1000)).join(" to ")}  ×`;
      showFigures(model);
      showVerdicts(model);
    }
    if (isRecounted || has("invert", "lines", "focus", "zoom")) {
      const focus = model.functions.items[view.focus] ? view.focus : -1;
      Object.assign(flame, { inverted: Boolean(view.invert), byLine: Boolean(view.lines), focus });
      flame.rebuild(view.zoom);
      byId("reset").hidden = flame.zoomed === flame.root && focus < 0;
    }
    for (const [id, key] of [["invert", "invert"], ["by-line", "lines"], ["by-library", "libraries"]]) {
      byId(id).setAttribute("aria-pressed", Boolean(view[key]));
    }
    if (byId("search").value !== view.search) byId("search").value = view.search;
    if (has("search", "function", "library", "line")) this.timeline.forget();
    flame.view.redraw();
    this.showTables();
  }

  sourceOf(label) {
    const source = label ? this.source.listingFor(label) : -1;
    return source < 0 ? {} : { source };
  }

  pickGroup({ group, item }) {
    const key = this.view.libraries ? "library" : "function";
    if (group === this.view[key]) this.go(UNPICKED);
    else if (key === "library") this.go({ ...UNPICKED, library: group });
    else this.pickFunction(item.label);
  }

  pickFunction(label) {
    this.go({ ...UNPICKED, function: this.model.functions.of[label], ...this.sourceOf(this.model.labels[label]) });
  }

  pickLine(group) {
    this.go({ line: group === this.view.line ? -1 : group, ...this.sourceOf(this.model.lines.items[group]) });
  }

  pickMine({ item }) {
    const found = this.model.lines.items.findIndex(({ file, line }) => file === item.file && line === item.line);
    this.go({ ...UNPICKED, line: found === this.view.line ? -1 : found, ...this.sourceOf(item) });
  }

  /** A function that is zoomed into stays the subject when the graph is drawn another way. */
  redrawAs(changes) {
    const { zoomed } = this.flame;
    const isFunction = zoomed.parent && !zoomed.item.isRoot;
    this.go({ ...changes, zoom: [], focus: isFunction ? this.model.functions.of[zoomed.item.label] : this.view.focus });
  }

  listen() {
    const on = (id, type, action) => byId(id).addEventListener(type, action);
    on("process", "change", () => this.go({ process: Number(byId("process").value), thread: -1 }));
    for (const id of ["thread", "label", "state", "quality"]) on(id, "change", () => this.go({ [id]: Number(byId(id).value) }));
    on("range", "click", () => this.go({ range: [] }));
    on("reset", "click", () => this.go({ zoom: [], focus: -1 }));
    on("unpick", "click", () => this.go(UNPICKED));
    on("search", "input", () => this.go({ ...UNPICKED, search: byId("search").value }, Boolean(this.view.search)));
    on("help", "click", () => byId("keys").showModal());
    on("theme", "click", () => this.setDark(document.documentElement.dataset.theme !== "dark"));
    on("invert", "click", () => this.redrawAs({ invert: Number(!this.view.invert) }));
    on("by-line", "click", () => this.redrawAs({ lines: Number(!this.view.lines) }));
    on("by-library", "click", () => this.go({ libraries: Number(!this.view.libraries) }));
    for (const [id, invert] of [["draw-callers", 1], ["draw-callees", 0]]) {
      on(id, "click", () => {
        this.go({ invert, focus: this.view.function, zoom: [] });
        byId("flame").scrollIntoView({ block: "nearest" });
      });
    }
    prefersDark.addEventListener("change", () => this.setDark(prefersDark.matches));
    addEventListener("keydown", (event) => this.press(event));
    addEventListener("popstate", () => this.show(viewInUrl()));
    addEventListener("scroll", (event) => showTooltip(event));
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
    const button = { i: "invert", l: "by-line", t: "theme", "?": "help" }[event.key.toLowerCase()];
    if (event.key === "Escape") this.stepBack();
    else if (event.target === byId("search") && event.key === "Enter") byId("flame").focus();
    else if (event.target.matches("input, select")) return;
    else if (event.key === "/") byId("search").select();
    else if (button) byId(button).click();
    else return;
    event.preventDefault();
  }

  stepBack() {
    if (this.model.found || document.activeElement === byId("search")) {
      byId("search").blur();
      this.go({ ...UNPICKED, search: "" });
    } else if (!byId("reset").hidden) byId("reset").click();
    else this.go({ range: [] });
  }

  setDark(dark) {
    setTheme(dark);
    this.flame.view.redraw();
    this.timeline.view.redraw();
  }

  showTables() {
    const { model, view } = this;
    const { counts, functions, libraries, lines } = model;
    const isIn = (groups, group) => groups.items[group] && { item: groups.items[group], test: (_, label) => groups.of[label] === group };
    const [within, line] = [isIn(functions, view.function) ?? isIn(libraries, view.library), isIn(lines, view.line)];
    const rowsOf = (groups, test) => {
      model.search(test);
      const found = model.foundGroups(groups);
      return model.rows(groups).filter((row) => !found || found[row.group]);
    };
    const typed = textTest(view.search);
    byId("groups-heading").textContent = view.libraries ? "Libraries" : "Functions";
    this.functions.show(rowsOf(view.libraries ? libraries : functions, typed), counts, view.libraries ? "Library" : "Function", within?.item);
    this.showLines(rowsOf(lines, within?.test ?? typed), within?.item, line?.item);
    this.showNeighbours();
    const hottest = this.times.times.filter((row) => row.own && row.item.kind !== "native");
    this.mine.show(hottest, this.times.sum, "Line", line?.item);
    this.source.show(view.source >= 0 ? view.source : this.source.listings.findIndex((each) => each.isScript), this.times, line?.item);
    const picked = line ?? within;
    model.search(picked?.test ?? typed);
    const subject = picked ? clipped(line ? line.item.place : within.item.name, 30) : "found";
    byId("matched").textContent = model.found ? `${subject} in ${percent(model.foundSamples() / (counts.weight || 1))} of samples` : "";
    byId("unpick").hidden = !picked;
  }

  /** Within one function, the lines that call others matter as much as those that work. */
  showLines(rows, within, picked) {
    const { counts, facts } = this.model;
    const columns = within ? ["own", "total"] : ["own"];
    if (columns.length !== this.lines.columns.length) Object.assign(this.lines, { columns, order: columns.at(-1) });
    this.lines.show(rows.filter((row) => row.item.line && !facts.byFirstLine && (within || row.own)), counts, "Line", picked);
    const lineless = rows.reduce((sum, row) => sum + (row.item.line ? 0 : row.own), 0);
    const hints = [within ? `in ${clipped(within.name, 50)}` : "Pick a function to see its lines"];
    if (lineless) hints.push(`${percent(lineless / counts.weight)} is in code without line numbers`);
    byId("lines-hint").textContent = facts.byFirstLine ? "This page was made with -F, by function" : hints.join(" · ");
  }

  showNeighbours() {
    const { model, view } = this;
    const item = model.functions.items[view.function];
    byId("neighbours").hidden = !item;
    if (!item) return;
    const [callers, callees] = model.neighbours(view.function);
    byId("callers-heading").textContent = `Callers of ${clipped(item.name, 40)}`;
    byId("callees-heading").textContent = `Called by ${clipped(item.name, 40)}`;
    this.callers.show(callers, model.counts, "Caller");
    this.callees.show(callees, model.counts, "Function");
  }
}

/** What stands in square brackets is a marker's name, and no class of characters. */
function textTest(query) {
  if (!query) return null;
  const lower = query.toLowerCase();
  let pattern = null;
  try {
    pattern = /^\[[a-z]{3}[^[\]]*\]$/i.test(query) ? null : new RegExp(query, "i");
  } catch {
    // Then it is plain text, such as `operator[`.
  }
  return ({ name, text }) => Boolean(pattern?.test(text) || pattern?.test(name)) || text.toLowerCase().includes(lower);
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
Model.load().then(
  (model) => {
    new Page(model);
    document.body.removeAttribute("aria-busy");
  },
  (error) => (byId("about").textContent = `This page's data cannot be read: ${error.message}`),
);
