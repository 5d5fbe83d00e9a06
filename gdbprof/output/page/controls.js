// All that a reader can choose is one `view`, which is kept in the URL. The page is drawn from it.

// `function`, `library`, `line` and `focus` are indexes of groups, `mine` that of one of my lines,
// and `source` that of a listing.
const FIRST_VIEW = {
  ...{ run: -1, process: -1, thread: -1, label: -1, state: 0, quality: -1, range: [] },
  ...{ invert: 0, lines: 0, focus: -1, zoom: [] },
  ...{ search: "", function: -1, library: -1, line: -1, mine: -1, libraries: 0, source: -1 },
};
const UNPICKED = { function: -1, library: -1, line: -1, mine: -1 };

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
    const setRange = (range) => this.narrow({ range: range?.map(Math.round) ?? [] });
    this.flame = new StackFlame(model, (zoom, label) => this.go({ zoom, ...this.sourceOf(model.labels[label]) }));
    this.timeline = new Timeline(model, setRange, (thread) => this.narrow({ thread }));
    this.source = new SourcePane(model, (row) => this.pickMine(row), (source) => this.go({ source }));
    this.ranks = new Ranks(model, ({ group }) => this.narrow({ run: group === this.view.run ? -1 : group, process: -1, thread: -1 }));
    this.mine = new Table(byId("mine"), (row) => this.pickMine(row));
    this.functions = new Table(byId("functions"), (row) => this.pickGroup(row));
    this.lines = new Table(byId("lines"), ({ group }) => this.pickLine(group));
    [this.callers, this.callees] = ["callers", "callees"].map((id) => new Table(byId(id), ({ item }) => this.pickFunction(item.label)));
    describeRun(model, this.timeline);
    this.listen();
    this.show(viewInUrl());
  }

  /** Each change adds a history entry, unless it `amends` the last one, as typing another letter does. */
  go(changes, amends = false) {
    const view = { ...this.view, ...changes };
    try {
      if (urlOf(view) !== urlOf(this.view)) history[amends ? "replaceState" : "pushState"](null, "", urlOf(view));
    } catch {
      // Inside a notebook the page has no URL of its own.
    }
    keepingFocus(() => this.show(view));
  }

  /** Choose other samples. The source then follows them, unless a function or a line is picked. */
  narrow(changes) {
    const isPicked = Object.keys(UNPICKED).some((key) => this.view[key] >= 0);
    this.go(isPicked ? changes : { ...changes, source: -1 });
  }

  show(view) {
    const { model, flame, menus } = this;
    const before = this.view;
    const has = (...keys) => !before || keys.some((key) => String(view[key]) !== String(before[key]));
    this.view = view;
    const isRecounted = has("run", "process", "thread", "label", "state", "quality", "range");
    if (isRecounted) {
      const filter = menus.choose(view);
      model.count(filter);
      this.times = lineTimes(model);
      this.timeline.show(menus.lanes, Number(byId("thread").value), filter.range, menus.withOrigin);
      for (const chart of this.timeline.charts) chart.show(menus.run || menus.process ? menus.lanes.map((lane) => model.facts.lanes[lane]) : null);
      byId("range").hidden = !filter.range;
      byId("range").textContent = `${view.range.map((time) => seconds(time / 1000)).join(" to ")}  ×`;
      showFigures(figuresOf(model));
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
    if (has("search", "function", "library", "line", "mine")) this.timeline.forget();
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
    this.go({ mine: -1, line: group === this.view.line ? -1 : group, ...this.sourceOf(this.model.lines.items[group]) });
  }

  pickMine({ item, group }) {
    this.go({ ...UNPICKED, mine: group === this.view.mine ? -1 : group, ...this.sourceOf(item) });
  }

  /** A function that is zoomed into stays the subject when the graph is drawn another way, and
      drawing it the first way again brings the zoom back. */
  toggle(key) {
    const { zoomed } = this.flame;
    const graphOf = ({ invert, lines, focus, zoom }) => ({ invert, lines, focus, zoom });
    const [now, last] = [graphOf(this.view), this.toggled];
    const isFunction = zoomed.parent && !zoomed.item.isRoot;
    const focus = isFunction ? this.model.functions.of[zoomed.item.label] : now.focus;
    const isUndone = last?.key === key && urlOf(last.to) === urlOf(now);
    this.toggled = { key, from: now, to: isUndone ? last.from : { ...now, [key]: Number(!now[key]), zoom: [], focus } };
    this.go(this.toggled.to);
  }

  listen() {
    const on = (id, type, action) => byId(id).addEventListener(type, action);
    on("run", "change", () => this.narrow({ run: Number(byId("run").value), process: -1, thread: -1 }));
    on("process", "change", () => this.narrow({ process: Number(byId("process").value), thread: -1 }));
    for (const id of ["thread", "label", "state", "quality"]) on(id, "change", () => this.narrow({ [id]: Number(byId(id).value) }));
    on("range", "click", () => this.narrow({ range: [] }));
    on("reset", "click", () => this.go({ zoom: [], focus: -1 }));
    on("unpick", "click", () => this.go(UNPICKED));
    on("search", "input", () => this.go({ ...UNPICKED, search: byId("search").value }, Boolean(this.view.search)));
    on("invert", "click", () => this.toggle("invert"));
    on("by-line", "click", () => this.toggle("lines"));
    on("by-library", "click", () => this.go({ libraries: Number(!this.view.libraries) }));
    for (const [id, invert] of [["draw-callers", 1], ["draw-callees", 0]]) {
      on(id, "click", () => {
        this.go({ invert, focus: this.view.function, zoom: [] });
        byId("flame").focus({ preventScroll: true });
        this.flame.reveal();
      });
    }
    addEventListener("popstate", () => this.show(viewInUrl()));
    const redraw = () => [this.flame, this.timeline].forEach(({ view }) => view.redraw());
    listenForKeys({ i: "invert", l: "by-line" }, { redraw, stepBack: () => this.stepBack() });
  }

  /** Escape undoes one choice at a time, the narrowest first. */
  stepBack() {
    const isChosen = (key) => String(this.view[key]) !== String(FIRST_VIEW[key]);
    const filter = ["range", "thread", "label", "process", "run"].find(isChosen);
    if (this.model.found || document.activeElement === byId("search")) {
      if (document.activeElement === byId("search")) byId("flame").focus({ preventScroll: true });
      this.go({ ...UNPICKED, search: "" });
    } else if (!byId("reset").hidden) byId("reset").click();
    else if (filter) this.narrow({ [filter]: FIRST_VIEW[filter] });
  }

  showTables() {
    const { model, view } = this;
    const { counts, functions, libraries, lines } = model;
    const isIn = (groups, group) => groups.items[group] && { item: groups.items[group], test: (_, label) => groups.of[label] === group };
    const [within, line] = [isIn(functions, view.function) ?? isIn(libraries, view.library), isIn(lines, view.line)];
    const mine = this.times.times[view.mine];
    const rowsOf = (groups, test) => {
      model.search(test);
      const found = model.foundGroups(groups);
      return model.rows(groups).filter((row) => !found || found[row.group]);
    };
    const typed = textTest(view.search);
    const isRootFound = typed && model.labels.some((label) => label.isRoot && typed(label));
    const listed = isRootFound ? null : typed;
    const pickedLine = mine?.item ?? line?.item;
    const columns = shareColumns(model, this.functions, ["own", "total"], view.libraries ? "Library" : "Function");
    byId("groups-heading").textContent = view.libraries ? "Libraries" : "Functions";
    this.functions.show(columns, rowsOf(view.libraries ? libraries : functions, listed), isRowOf(within?.item));
    this.showLines(rowsOf(lines, within?.test ?? listed), within?.item, pickedLine);
    this.showNeighbours();
    const hottest = this.times.times.filter((row) => row.own && row.item.kind !== "native").sort((a, b) => b.own - a.own);
    this.mine.show(myColumns(model, hottest, this.times.sum), hottest, isRowOf(pickedLine));
    this.source.show(view.source, this.times, pickedLine);
    this.ranks.show(view.run);
    const picked = line ?? within;
    model.search(mine ? this.framesOf(mine.item) : (picked?.test ?? typed));
    const subject = picked ? clipped(line ? line.item.place : within.item.name, 30) : "found";
    const found = model.found ? `${subject} in ${percent(model.foundSamples() / (counts.weight || 1))} of ${model.isMemory ? "memory" : "samples"}` : "";
    const [own, total] = ["own", "total"].map((key) => percent((mine?.[key] ?? 0) / (this.times.sum || 1)));
    byId("matched").textContent = mine ? `${clipped(mine.item.place, 30)}: ${own} own, ${total} total` : found;
    byId("unpick").hidden = !(picked || mine);
  }

  /** A test for the frames of one of my lines. Where frames have no lines, its function's stand for it. */
  framesOf(item) {
    const { byFirstLine } = this.model.facts;
    const isInFunction = (label) => lastName(label) === lastName(item);
    const isAtLine = (label) => label.line === item.line && (!item.file.startsWith("<") || isInFunction(label));
    return (label) => label.file === item.file && (label.line && !byFirstLine ? isAtLine(label) : isInFunction(label));
  }

  /** Within one function, the lines that call others matter as much as those that work. */
  showLines(rows, within, picked) {
    const { model, lines } = this;
    const { counts, facts } = model;
    if (Boolean(within) !== this.wasWithin) lines.order = within ? "Total" : "Own";
    this.wasWithin = Boolean(within);
    const columns = shareColumns(model, lines, within ? ["own", "total"] : ["own"], "Line");
    lines.show(columns, rows.filter((row) => row.item.line && !facts.byFirstLine && (within || row.own)), isRowOf(picked));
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
    this.callers.show(shareColumns(model, this.callers, ["total"], "Caller"), callers);
    this.callees.show(shareColumns(model, this.callees, ["total"], "Function"), callees);
  }
}

function isRowOf(picked) {
  return ({ item }) => item.name === picked?.name && item.place === picked.place;
}

Model.load().then(
  (model) => {
    new Page(model);
    document.body.removeAttribute("aria-busy");
  },
  (error) => (byId("about").textContent = `This page's data cannot be read: ${error.message}`),
);
