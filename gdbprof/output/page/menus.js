// The page's heading, its menus of processes, threads, labels and states, and its legends.

const MOST_WAITS = 12;

class Menus {
  constructor(model) {
    this.model = model;
    const { lanes, statuses, subject, runs } = model.facts;
    this.busiest = this.busiestFirst();
    this.processes = [...new Set(lanes.map((lane) => lane.process))];
    fill("run", runs.map(({ name }, i) => [name, i]), `All (${runs.length})`);
    byId("run").parentElement.hidden = runs.length < 2;
    byId("process").parentElement.hidden = this.processes.length <= new Set(lanes.map((lane) => lane.source)).size;
    this.labels = [...new Set(statuses.flatMap((status) => status.labels))].sort();
    fill("label", this.labels.map((name, i) => [name, i]), `Any (${this.labels.length})`);
    byId("label").parentElement.hidden = !this.labels.length;
    const asked = statuses.filter((status) => !status.bystander);
    const calls = [...new Set(asked.map((status) => status.syscall))].filter(Boolean).sort();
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
      ["Waiting for work", (status) => status.idle],
      ...this.longestWaits().map((wait) => [`Waiting for ${wait}`, (status) => status.wait === wait]),
      ...calls.map((call) => [`Asleep in ${call}`, (status) => asleep(status) && status.syscall === call]),
    ].filter(([, test]) => asked.some(test));
    this.states.unshift([subject[0].toUpperCase() + subject.slice(1), (status) => status.selected]);
    fill("state", this.states.map(([name], i) => [name, i]));
    byId("state").parentElement.hidden = model.isMemory;
    fill("quality", [["Exact only", 0], ["Doubtful only", 1]], "Any quality");
    byId("quality").parentElement.hidden = !model.doubtful.includes(true);
  }

  /** The objects that threads waited for longest. */
  longestWaits() {
    const { facts, samples } = this.model;
    const byStatus = new Float64Array(facts.statuses.length);
    samples.status.forEach((status, i) => (byStatus[status] += samples.weight[i] * samples.count[i]));
    const weights = new Map();
    facts.statuses.forEach(({ wait }, i) => wait && wait !== "the GIL" && weights.set(wait, (weights.get(wait) ?? 0) + byStatus[i]));
    return [...weights.keys()].sort((a, b) => weights.get(b) - weights.get(a)).slice(0, MOST_WAITS);
  }

  busiestFirst() {
    const { facts, samples } = this.model;
    const busy = new Float64Array(facts.lanes.length);
    const runs = facts.statuses.map(({ state }) => state === "running");
    samples.lane.forEach((lane, i) => (busy[lane] += runs[samples.status[i]] * samples.weight[i] * samples.count[i]));
    return facts.lanes.map((_, i) => i).sort((a, b) => busy[b] - busy[a] || a - b);
  }

  /** Set the menus to a view's choices, and give the filter that they make. */
  choose(view) {
    const { lanes, statuses, runs } = this.model.facts;
    const [run, process] = [runs[view.run]?.name, this.processes[view.process]];
    if (!this.lanes || run !== this.run || process !== this.process) {
      Object.assign(this, { run, process });
      const ofRun = this.busiest.filter((i) => !run || lanes[i].source === run);
      const processes = new Set(ofRun.map((i) => lanes[i].process));
      fill("process", this.processes.map((name, i) => [name, i]).filter(([name]) => processes.has(name)), `All (${processes.size})`);
      this.lanes = ofRun.filter((i) => !processes.has(process) || lanes[i].process === process);
      this.withOrigin = !processes.has(process) && processes.size > 1;
      const name = (i) => (this.withOrigin ? lanes[i].origin : "") + lanes[i].title;
      fill("thread", this.lanes.map((i) => [name(i), i]), `All (${this.lanes.length})`);
    }
    const [, , lane, state, quality, label] = ["run", "process", "thread", "state", "quality", "label"].map((id) => {
      byId(id).value = view[id];
      if (byId(id).selectedIndex < 0) byId(id).selectedIndex = 0;
      return Number(byId(id).value);
    });
    const chosen = new Uint8Array(lanes.length);
    for (const each of lane < 0 ? this.lanes : [lane]) chosen[each] = 1;
    return {
      lanes: chosen,
      statuses: Uint8Array.from(statuses, (status) => !status.bystander && this.states[state][1](status)),
      labelled: Uint8Array.from(statuses, (status) => label < 0 || status.labels.includes(this.labels[label])),
      verdicts: Uint8Array.from(this.model.doubtful, (doubtful) => quality < 0 || quality === Number(doubtful)),
      range: view.range.length === 2 ? view.range : null,
      hasState: state > 0,
    };
  }
}

function fill(id, choices, everything) {
  const all = everything ? [[everything, -1], ...choices] : choices;
  byId(id).replaceChildren();
  for (const [name, value] of all) byId(id).append(new Option(clipped(name, 100), value));
}

function describeRun({ facts, labels, doubtful, isMemory }, timeline) {
  const pythons = [...new Set(facts.lanes.map((lane) => lane.python))].filter(Boolean);
  const hosts = facts.hosts.length > 2 ? [`${facts.hosts.length} hosts`] : facts.hosts;
  const when = new Date(1000 * facts.started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const about = [...pythons.map((version) => `Python ${version}`), ...hosts, facts.started && when];
  const extent = seconds(facts.duration) + (facts.rate && !isMemory ? ` at ${facts.rate}` : "");
  byId("about").textContent = [...about, extent].filter(Boolean).join(" · ");
  const filters = facts.filters.length ? [`This is not the whole run. It has only ${facts.filters.join("; ")}.`] : [];
  byId("warnings").append(...[...filters, ...facts.warnings].map((text) => make("li", "", text)));
  const present = new Set(labels.filter((label) => !label.isRoot).map((label) => label.kind));
  const kinds = Object.entries(KIND_NAMES).filter(([kind]) => present.has(kind));
  const doubt = doubtful.includes(true) ? [["doubt", "Doubtful merge"]] : [];
  const states = [["cpu-wait", "Waiting for a CPU"], ["waiting", "Waiting for the GIL"], ["asleep", "Asleep"]].filter(([layer]) =>
    timeline.layerOfStatus.includes(LAYERS.indexOf(layer)),
  );
  const stalls = facts.stalls.length ? [["stall", counted(facts.stalls.length, "stall")]] : [];
  const doings = new Set(facts.mine.lineStates.map(([, doing]) => doing));
  byId("flame-legend").append(...legend([...kinds, ...doubt]));
  byId("timeline-legend").append(...legend([...kinds, ...states, ...doubt, ...stalls, ["found", "Found"]]));
  byId("mine-legend").append(...legend(ACTIVITIES.filter((_, doing) => doings.has(doing))));
  byId("mine-section").hidden = !facts.mine.lineStates.length;
  if (!isMemory) return;
  byId("mine-hint").textContent = "Each line includes the memory of its calls into code that is not yours";
  byId("ranges-hint").hidden = true;
}

/** The figures of the selection. Those of waits are of its threads in any state, as in the terminal. */
function figuresOf({ facts, counts, amount, isMemory }) {
  const weightOf = (test) => facts.statuses.reduce((sum, status, i) => sum + (!status.bystander && test(status) ? counts.byStatus[i] : 0), 0);
  const isRunning = ({ state }) => state === "running";
  const wantsGil = ({ state, gil }) => gil === "waiting" && state !== "suspended";
  const figures = [[counts.samples === 1 ? "sample" : "samples", whole(counts.samples)], [isMemory ? "memory" : "thread time", amount(counts.sampled)]];
  // Rounded down, so that 100% means every sample.
  const exact = Math.floor(1000 * (1 - counts.doubtful / counts.samples)) / 1000;
  if (counts.samples) figures.push(["merged exactly", percent(exact)]);
  if (isMemory) return figures;
  const gilWait = weightOf(wantsGil) / weightOf((status) => isRunning(status) || status.gil === "waiting");
  const cpuWait = weightOf((status) => isRunning(status) && status.waits_for_cpu) / weightOf(isRunning);
  if (gilWait) figures.push(["GIL wait, of active", percent(gilWait)]);
  if (cpuWait >= 0.001) figures.push(["CPU wait, of runnable", percent(cpuWait)]);
  if (facts.pause) figures.push(["pause a sample", `${(1000 * facts.pause).toFixed(2)} ms`]);
  return [...figures, ["engine", facts.engines.join(", ")]];
}
