// A strip for each thread: what it did over time. Only the strips in view are worked out.

const LANE = 26;
const AXIS = 20;
const BIN = 4; // pixels
// From the bottom of a strip up. The last two are marks, not part of the pile.
const LAYERS = ["python", "cython", "native", "marker", "cpu-wait", "waiting", "asleep", "doubt", "found"];
const [NO_CPU, WAITING, ASLEEP, DOUBT, FOUND] = [4, 5, 6, 7, 8];
const LETTER = 6.8; // pixels, in the name of a thread

class Timeline {
  constructor(model, onRange, onLane) {
    Object.assign(this, { model, onRange, onLane, shown: [], range: null, picked: -1 });
    this.binned = new Map();
    this.layerOfLabel = Uint8Array.from(model.labels, ({ kind }) => LAYERS.indexOf(kind));
    this.layerOfStatus = model.facts.statuses.map(({ state, gil, waits_for_cpu }) =>
      gil === "waiting" ? WAITING : waits_for_cpu ? NO_CPU : state === "running" ? 0 : ASLEEP,
    );
    this.sortByLane();
    this.view = new Viewport(byId("timeline"), () => this.draw());
    this.listenTo(this.view, (event) => this.explain(event));
    this.view.scroller.addEventListener("keydown", (event) => this.press(event));
    this.charts = model.facts.charts.map((chart) => new Chart(chart, this));
  }

  /** The charts' canvases lie above the timeline's, so no lane is ever found at their points. */
  listenTo({ canvas }, explain) {
    canvas.addEventListener("pointerdown", (event) => this.grab(event));
    canvas.addEventListener("pointermove", (event) => (this.grabbed ? this.drag(event) : explain(event)));
    canvas.addEventListener("pointerup", (event) => this.release(event));
    canvas.addEventListener("pointerleave", (event) => showTooltip(event));
    canvas.addEventListener("pointercancel", (event) => ((this.grabbed = null), showTooltip(event)));
  }

  sortByLane() {
    const { lane } = this.model.samples;
    const sizes = new Int32Array(this.model.facts.lanes.length);
    for (const each of lane) sizes[each]++;
    this.rowsOf = Array.from(sizes, (size) => new Int32Array(size));
    for (let i = lane.length - 1; i >= 0; i--) this.rowsOf[lane[i]][--sizes[lane[i]]] = i;
  }

  show(lanes, picked, range, withOrigin) {
    Object.assign(this, { shown: lanes, picked, range, withOrigin, names: null });
    this.view.begin(AXIS + Math.max(1, lanes.length) * LANE);
    const row = lanes.indexOf(picked);
    if (row >= 0) this.view.reveal(row * LANE, (row + 1) * LANE + AXIS);
    this.view.redraw();
  }

  forget() {
    this.binned.clear();
    this.view.redraw();
  }

  /** For each bin of time and each layer, the part of the bin that the lane spent in that state. */
  bins(lane, count) {
    if (this.binned.get(lane)?.length === count * LAYERS.length) return this.binned.get(lane);
    const { model } = this;
    const { time, status, verdict, node, weight: ticks, count: samples } = model.samples;
    const rows = this.rowsOf[lane];
    if (rows.some((row, i) => i && time[row] < time[rows[i - 1]])) rows.sort((a, b) => time[a] - time[b]);
    const bins = new Float32Array(count * LAYERS.length);
    const { grain } = model.facts;
    const period = 1000 * model.facts.lanes[lane].period;
    const { suspended } = model.facts.lanes[lane];
    const scale = count / (model.end - model.start);
    for (let i = 0; i < rows.length; i++) {
      const row = rows[i];
      // Ticks have random gaps, so a sample lasts until the next one, if that comes soon.
      const gap = i + 1 < rows.length ? time[rows[i + 1]] - time[row] : 0;
      const own = suspended ? period * model.facts.lanes[lane].scale : period * ticks[row]; // a task also stands for others beside it
      const span = model.isMemory ? 1 / scale : grain || (gap > 0 && gap < 2 * own ? gap : own);
      const weight = model.isMemory ? 1 : (samples[row] * ticks[row] * period) / (grain || own);
      const layer = this.layerOfStatus[status[row]] || this.layerOfLabel[model.label[node[row]]];
      const [from, to] = [time[row], time[row] + span].map((each) => Math.min(count, Math.max(0, (each - model.start) * scale)));
      for (let bin = Math.floor(from); bin < to; bin++) {
        const part = weight * (Math.min(to, bin + 1) - Math.max(from, bin));
        bins[bin * LAYERS.length + layer] += part;
        if (model.doubtful[verdict[row]]) bins[bin * LAYERS.length + DOUBT] += part;
        if (model.found?.nodes[node[row]]) bins[bin * LAYERS.length + FOUND] += part;
      }
    }
    this.binned.set(lane, bins);
    return bins;
  }

  draw() {
    const { pen, width, height, top } = this.view.begin(AXIS + Math.max(1, this.shown.length) * LANE);
    const inks = LAYERS.map(colour);
    this.top = top;
    this.left = Math.min(210, Math.round(0.3 * width));
    const room = Math.floor((this.left - 8) / LETTER);
    if (this.names?.room !== room) this.names = { room, of: shortNames(this.shown.map((lane) => this.title(lane)), room) };
    this.count = Math.max(1, Math.floor((width - this.left) / BIN));
    pen.font = `12px ${colour("sans")}`;
    const first = Math.floor(top / LANE);
    this.shown.slice(first, first + Math.ceil(height / LANE) + 1).forEach((lane, i) => {
      const y = AXIS + (first + i) * LANE - top;
      pen.globalAlpha = this.picked < 0 || this.picked === lane ? 1 : 0.35;
      pen.fillStyle = colour(this.picked === lane ? "accent" : "ink");
      pen.fillText(this.names.of[first + i], 0, y + LANE / 2 - 1, this.left - 6);
      pen.fillStyle = colour("well");
      pen.fillRect(this.left, y, this.count * BIN, LANE - 4);
      this.drawStrip(pen, this.bins(lane, this.count), y, inks);
      pen.strokeStyle = colour("stall");
      pen.lineWidth = 2;
      for (const { start, length } of this.stallsOf(lane)) {
        pen.strokeRect(this.x(start), y + 1, Math.max(2, this.x(start + length) - this.x(start)), LANE - 6);
      }
    });
    pen.globalAlpha = 1;
    this.drawAxis(pen, width);
    if (this.range) this.drawRange(pen, AXIS, height);
    for (const chart of this.charts) chart.draw();
  }

  stallsOf(lane) {
    return this.model.facts.stalls.filter((stall) => stall.lane === lane);
  }

  stallAt({ x, y }) {
    return this.stallsOf(this.laneAt(y)).find(({ start, length }) => this.x(start) - 2 <= x && x <= this.x(start + length) + 2);
  }

  title(lane) {
    const { origin, title } = this.model.facts.lanes[lane];
    return this.withOrigin ? origin + title : title;
  }

  drawStrip(pen, bins, top, inks) {
    const tall = LANE - 4;
    for (let bin = 0; bin < this.count; bin++) {
      const parts = bins.subarray(bin * LAYERS.length, (bin + 1) * LAYERS.length);
      const full = Math.max(1, parts.subarray(0, DOUBT).reduce((a, b) => a + b));
      const x = this.left + bin * BIN;
      let y = top + tall;
      parts.forEach((part, layer) => {
        if (!part) return;
        const size = (tall * part) / full;
        pen.fillStyle = inks[layer];
        if (layer === DOUBT) pen.fillRect(x, top + tall + 1, BIN, 2);
        else if (layer === FOUND) pen.fillRect(x, top + tall - size, BIN, size);
        else pen.fillRect(x, (y -= size), BIN, size);
      });
    }
  }

  drawAxis(pen, width) {
    pen.fillStyle = colour("card");
    pen.fillRect(0, 0, width, AXIS);
    pen.fillStyle = colour("faint");
    pen.font = `11px ${colour("sans")}`;
    const least = Math.max(1, ((this.model.end - this.model.start) * 80) / (this.count * BIN));
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    for (let time = step * Math.ceil(this.model.start / step); this.x(time) < width - 55; time += step) {
      pen.fillRect(Math.round(this.x(time)), 4, 1, AXIS - 7);
      pen.fillText(`${whole(time / 1000)} s`, this.x(time) + 5, AXIS / 2);
    }
  }

  drawRange(pen, top, height) {
    const [from, to] = this.range.map((time) => this.x(time));
    pen.globalAlpha = 0.7;
    pen.fillStyle = colour("card");
    pen.fillRect(this.left, top, from - this.left, height);
    pen.fillRect(to, top, this.x(this.model.end) - to, height);
    pen.globalAlpha = 1;
    pen.strokeStyle = colour("accent");
    pen.lineWidth = 1.5;
    pen.strokeRect(from, top + 0.5, to - from, height - top - 1);
  }

  x(time) {
    const { start, end } = this.model;
    return this.left + ((time - start) / (end - start)) * this.count * BIN;
  }

  timeAt(x) {
    const { start, end } = this.model;
    return start + Math.min(1, Math.max(0, (x - this.left) / (this.count * BIN))) * (end - start);
  }

  laneAt(y) {
    return y < AXIS ? undefined : this.shown[Math.floor((y - AXIS + this.top) / LANE)];
  }

  grab(event) {
    if (event.button) return;
    const { x, y } = this.view.point(event);
    if (x >= this.left) {
      this.grabbed = { x };
      event.target.setPointerCapture(event.pointerId);
    } else if (this.laneAt(y) !== undefined) {
      this.onLane(this.laneAt(y) === this.picked ? -1 : this.laneAt(y));
    }
  }

  drag(event) {
    this.range = [this.timeAt(this.grabbed.x), this.timeAt(this.view.point(event).x)].sort((a, b) => a - b);
    this.view.redraw();
    showTooltip(event, this.range.map((time) => seconds(time / 1000)).join(" to "));
  }

  explain(event) {
    const { x, y } = this.view.point(event);
    const lane = this.laneAt(y);
    this.view.canvas.style.cursor = x < this.left ? "pointer" : "crosshair";
    if (lane === undefined) {
      showTooltip(event);
    } else if (this.stallAt({ x, y })) {
      const { kind, length, where } = this.stallAt({ x, y });
      const what = kind === "loop" ? "The event loop did not poll" : "This thread kept the GIL from other threads";
      showTooltip(event, make("p", "", `${what} for ${seconds(length / 1000)}`), make("p", "place", where));
    } else {
      const { process } = this.model.facts.lanes[lane];
      showTooltip(event, x < this.left ? `${this.title(lane)} of ${process}` : seconds(this.timeAt(x) / 1000));
    }
  }

  release(event) {
    if (!this.grabbed) return;
    const dragged = Math.abs(this.view.point(event).x - this.grabbed.x) > 3;
    this.grabbed = null;
    const stall = this.stallAt(this.view.point(event));
    showTooltip(event);
    this.onRange(dragged ? this.range : stall ? [stall.start, stall.start + stall.length] : null);
  }

  press(event) {
    const { start, end } = this.model;
    const [from, to] = this.range ?? [start, end];
    const size = to - from;
    const place = (at, length) => {
      const inside = Math.max(start, Math.min(at, end - length));
      this.onRange(length >= end - start ? null : [inside, inside + length]);
    };
    const pick = (step) => this.onLane(this.shown[this.shown.indexOf(this.picked) + step] ?? -1);
    const actions = {
      ArrowLeft: () => (this.range ? place(from - size / 2, size) : place(end, size / 4)),
      ArrowRight: () => (this.range ? place(from + size / 2, size) : place(start, size / 4)),
      "+": () => place(from + size / 4, size / 2),
      "=": () => actions["+"](),
      "-": () => place(from - size / 2, size * 2),
      ArrowUp: () => pick(-1),
      ArrowDown: () => pick(1),
    };
    if (!(event.key in actions) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  }
}

/** Titles cut to so many letters, each keeping the part in which it differs from the others. */
function shortNames(titles, room) {
  const countsOf = (texts) => texts.reduce((counts, text) => counts.set(text, (counts.get(text) ?? 0) + 1), new Map());
  const bare = titles.map((title) => title.replace(/ \(\d+\)(, suspended tasks)?$/, (_, tasks) => (tasks ? ", tasks" : "")));
  const namesakes = countsOf(bare);
  const names = titles.map((title, i) => (title.length > room && namesakes.get(bare[i]) === 1 ? bare[i] : title));
  const sorted = [...new Set(names)].sort();
  const places = new Map(sorted.map((name, i) => [name, i]));
  const short = names.map((name) => {
    if (name.length <= room) return name;
    const agrees = (other = "") => [...name].findIndex((letter, i) => letter !== other[i]);
    const neighbours = [-1, 1].map((step) => agrees(sorted[places.get(name) + step]));
    const differs = neighbours.includes(-1) ? name.length - 1 : Math.max(...neighbours);
    const rest = name.slice(differs).match(/^[\w.]{0,5}/)[0].length;
    if (differs + rest < room) return clipped(name, room);
    const lead = name.slice(0, differs).match(/(?:[A-Za-z]{0,3}|[\d_.]{0,7})$/)[0].length;
    const tail = clipped(name.slice(differs - lead), Math.max(Math.floor(room / 2), Math.min(lead + rest + 1, room - 2)));
    return `${name.slice(0, room - 1 - tail.length)}…${tail}`;
  });
  const clashes = countsOf(short);
  return short.map((name, i) => (clashes.get(name) > 1 && titles[i].length > room ? `…${titles[i].slice(1 - room)}` : name));
}
