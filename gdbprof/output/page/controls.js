// The menus, the search and the keys, which tie the views to the model.

class Page {
  constructor(model) {
    this.model = model;
    this.range = null;
    this.picked = null; // the row of a table that is searched for
    this.flame = new Flame(model, (zoomed) => (byId("reset").hidden = !zoomed));
    this.timeline = new Timeline(model, (range) => this.setRange(range), (lane) => this.setLane(lane));
    this.functions = new Table(byId("functions"), ["own", "total"], (row) => this.pick(row, this.groups));
    this.lines = new Table(byId("lines"), ["own"], (row) => this.pick(row, model.lines));
    this.groups = model.functions;
    this.fillMenus();
    this.fillThreads();
    this.describeRun();
    this.listen();
    this.count();
  }

  fillMenus() {
    const { lanes, statuses, subject } = this.model.facts;
    this.processes = [...new Set(lanes.map((lane) => lane.process))];
    fill("process", this.processes.map((name, i) => [name, i]), `All (${this.processes.length})`);
    byId("process").parentElement.hidden = this.processes.length < 2;
    const calls = [...new Set(statuses.map((status) => status.syscall))].filter(Boolean).sort();
    const asleep = (status) => status.state !== "running" && status.state !== "suspended";
    this.states = [
      ["Everything recorded", () => true],
      ["Running", (status) => status.state === "running"],
      ["On a CPU", (status) => status.state === "running" && !status.waits_for_cpu],
      ["Waiting for a CPU", (status) => status.waits_for_cpu],
      ["Holding the GIL", (status) => status.gil === "held"],
      ["Running without the GIL", (status) => status.state === "running" && status.gil === "neither"],
      ["Waiting for the GIL", (status) => status.gil === "waiting"],
      ["Collecting garbage", (status) => status.collecting],
      ["Suspended tasks", (status) => status.state === "suspended"],
      ["Asleep", asleep],
      ...calls.map((call) => [`Asleep in ${call}`, (status) => asleep(status) && status.syscall === call]),
    ].filter(([, test]) => statuses.some(test));
    this.states.unshift([subject[0].toUpperCase() + subject.slice(1), (status) => status.selected]);
    fill("state", this.states.map(([name], i) => [name, i]));
    fill("quality", [["Exact only", 0], ["Doubtful only", 1]], "Any quality");
    byId("quality").parentElement.hidden = !this.model.doubtful.includes(true);
  }

  fillThreads() {
    const process = this.processes[byId("process").value];
    const { lanes } = this.model.facts;
    this.lanes = lanes.map((_, i) => i).filter((i) => !process || lanes[i].process === process);
    this.withOrigin = !process && this.processes.length > 1;
    const name = (i) => (this.withOrigin ? lanes[i].origin : "") + lanes[i].title;
    fill("thread", this.lanes.map((i) => [name(i), i]), `All (${this.lanes.length})`);
  }

  describeRun() {
    const { facts, labels, doubtful } = this.model;
    const pythons = [...new Set(facts.lanes.map((lane) => lane.python))].filter(Boolean);
    const hosts = facts.hosts.length > 2 ? [`${facts.hosts.length} hosts`] : facts.hosts;
    const when = new Date(1000 * facts.started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const about = [...pythons.map((version) => `Python ${version}`), ...hosts, facts.started && when];
    byId("about").textContent = [...about, `${seconds(facts.duration)} at ${facts.rate}`].filter(Boolean).join(" · ");
    byId("warnings").append(...facts.warnings.map((text) => make("li", "", text)));
    const present = new Set(labels.map((label) => label.kind));
    const kinds = Object.entries(KIND_NAMES).filter(([kind]) => present.has(kind));
    const doubt = doubtful.includes(true) ? [["doubt", "Doubtful merge"]] : [];
    const states = [["waiting", "Waiting for the GIL"], ["asleep", "Asleep"]].filter(([layer]) =>
      this.timeline.layerOfStatus.includes(LAYERS.indexOf(layer)),
    );
    const legend = (keys) => keys.map(([name, words]) => make("li", "", swatch(name), words));
    byId("flame-legend").append(...legend([...kinds, ...doubt]));
    byId("timeline-legend").append(...legend([...kinds.filter(([kind]) => kind !== "marker"), ...states]));
  }

  listen() {
    const on = (id, type, action) => byId(id).addEventListener(type, action);
    const toggle = (id, action) =>
      on(id, "click", () => {
        const pressed = byId(id).getAttribute("aria-pressed") !== "true";
        byId(id).setAttribute("aria-pressed", pressed);
        action(pressed);
      });
    on("process", "change", () => (this.fillThreads(), this.count()));
    for (const id of ["thread", "state", "quality"]) on(id, "change", () => this.count());
    on("range", "click", () => this.setRange(null));
    on("reset", "click", () => this.flame.zoom(this.flame.root));
    on("search", "input", () => this.pick(null));
    on("help", "click", () => byId("keys").showModal());
    on("theme", "click", () => this.setDark(document.documentElement.dataset.theme !== "dark"));
    toggle("invert", (pressed) => ((this.flame.inverted = pressed), this.flame.rebuild(false)));
    toggle("by-line", (pressed) => ((this.flame.byLine = pressed), this.flame.rebuild(false)));
    toggle("by-library", (pressed) => {
      this.groups = pressed ? this.model.libraries : this.model.functions;
      byId("groups-heading").textContent = pressed ? "Libraries" : "Functions";
      this.showTables();
    });
    prefersDark.addEventListener("change", () => this.setDark(prefersDark.matches));
    addEventListener("keydown", (event) => this.press(event));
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
    const searching = this.model.found || document.activeElement === byId("search");
    if (searching) {
      byId("search").value = "";
      byId("search").blur();
      this.pick(null);
    } else if (!byId("reset").hidden) this.flame.zoom(this.flame.root);
    else if (this.range) this.setRange(null);
  }

  setDark(dark) {
    setTheme(dark);
    this.flame.view.redraw();
    this.timeline.view.redraw();
  }

  setRange(range) {
    this.range = range;
    byId("range").hidden = !range;
    if (range) byId("range").textContent = `${range.map((time) => seconds(time / 1000)).join(" to ")}  ×`;
    this.count();
  }

  setLane(lane) {
    byId("thread").value = lane;
    this.count();
  }

  count() {
    const { model, range } = this;
    const [lane, quality] = ["thread", "quality"].map((id) => Number(byId(id).value));
    const lanes = new Uint8Array(model.facts.lanes.length);
    for (const each of lane < 0 ? this.lanes : [lane]) lanes[each] = 1;
    const statuses = Uint8Array.from(model.facts.statuses, this.states[byId("state").value][1]);
    const verdicts = Uint8Array.from(model.doubtful, (doubtful) => quality < 0 || quality === Number(doubtful));
    model.count({ lanes, statuses, verdicts, range });
    this.flame.rebuild(true);
    this.timeline.show(this.lanes, lane, range, this.withOrigin);
    this.showFigures();
    this.showTables();
    showVerdicts(model);
  }

  /** Search for a table's row, or with null (or the same row again) for what is typed. */
  pick(row, groups) {
    this.picked = row && row.item !== this.picked?.item ? { ...row, groups } : null;
    const { picked } = this;
    this.model.search(picked ? (_, label) => groups.of[label] === row.group : textTest(byId("search").value));
    this.flame.view.redraw();
    this.timeline.forget();
    this.showTables();
  }

  showFigures() {
    const { facts, counts } = this.model;
    const figures = [["samples", whole(counts.samples)], ["thread time", seconds(counts.sampled)]];
    // Rounded down, so that 100% means every sample.
    const exact = Math.floor(1000 * (1 - counts.doubtful / counts.samples)) / 1000;
    if (counts.samples) figures.push(["merged exactly", percent(exact)]);
    if (facts.gilWait) figures.push(["GIL wait, whole run", percent(facts.gilWait)]);
    if (facts.cpuWait >= 0.001) figures.push(["CPU wait, whole run", percent(facts.cpuWait)]);
    if (facts.pause) figures.push(["pause a sample", `${(1000 * facts.pause).toFixed(2)} ms`]);
    figures.push(["engine", facts.engines.join(", ")]);
    const tiles = figures.map(([name, value]) => make("div", "", make("dt", "", name), make("dd", "", value)));
    byId("figures").replaceChildren(...tiles);
  }

  showTables() {
    const { model, picked, groups } = this;
    const { counts } = model;
    const rowsOf = (groups, narrowed) => {
      const found = narrowed ? model.foundGroups(groups) : null;
      return model.rows(groups).filter((row) => !found || found[row.group]);
    };
    const heading = groups === model.libraries ? "Library" : "Function";
    this.functions.show(rowsOf(groups, !picked), counts, heading, picked?.item);
    // Within one function, the lines that call others matter as much as those that work.
    const within = picked && picked.groups !== model.lines;
    const lines = rowsOf(model.lines, !picked || within).filter((row) => row.item.line && (within || row.own));
    this.lines.columns = within ? ["own", "total"] : ["own"];
    this.lines.order = within ? "total" : "own";
    this.lines.show(lines, counts, "Line", picked?.item);
    byId("lines-hint").textContent = within ? `in ${clipped(picked.item.name, 50)}` : "Pick a function to see its lines";
    byId("matched").textContent = model.found ? `in ${percent(model.foundSamples() / (counts.weight || 1))} of samples` : "";
  }
}

function fill(id, choices, everything) {
  const all = everything ? [[everything, -1], ...choices] : choices;
  byId(id).replaceChildren();
  for (const [name, value] of all) byId(id).append(new Option(clipped(name, 100), value));
}

function textTest(query) {
  if (!query) return null;
  const lower = query.toLowerCase();
  let pattern = null;
  try {
    pattern = new RegExp(query, "i");
  } catch {
    // Then it is plain text, such as `operator[`.
  }
  return ({ text }) => Boolean(pattern?.test(text)) || text.toLowerCase().includes(lower);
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
