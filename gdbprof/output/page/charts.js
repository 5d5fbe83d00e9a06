// Stacked charts above the timeline, on its time axis. A drag across one picks a range there too.

const CHART = 60; // pixels
const CHART_LAYER = 14; // pixels for each layer, so that a chart of many layers is taller
const CHART_INKS = 8; // --series-1 and so on
const UNITS = {
  threads: {
    text: (value) => value.toFixed(value < 10 ? 2 : 1),
    top: (most) => Math.max(1, most <= 10 ? Math.ceil(most - 0.02) : roundedUp(most)),
    mark: (value) => counted(value, "thread"),
  },
  bytes: {
    text: sizeInWords,
    top: (most) => roundedUp(most / byteUnit(most)) * byteUnit(most),
    mark: sizeInWords,
  },
};

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((factor) => factor * power >= value);
}

class Chart {
  constructor(chart, timeline) {
    Object.assign(this, { chart, timeline, unit: UNITS[chart.unit] });
    this.height = Math.max(CHART, CHART_LAYER * chart.layers.length);
    let unused = 0;
    this.inks = chart.layers.map(({ ink }) => ink || `series-${(unused++ % CHART_INKS) + 1}`);
    this.hint = make("span", "hint");
    this.legend = make("ul", "legend");
    const plot = make("div", "scroller", make("div", "", make("canvas", "")));
    plot.setAttribute("role", "img");
    byId("charts").append(make("figure", "chart", make("figcaption", "bar", make("h2", "", chart.title), this.hint, make("span", "gap"), this.legend), plot));
    this.view = new Viewport(plot, () => this.draw());
    timeline.listenTo(this.view, (event) => this.explain(event));
  }

  /** Add up the series of one process, or of all. `lanes` are those of the process, if one is picked. */
  show(lanes) {
    const { chart, unit } = this;
    const isOf = ({ pid, source }) => lanes.some((lane) => (!pid || lane.pid === pid) && (!source || lane.source === source));
    const series = chart.series.filter((each) => !lanes || isOf(each));
    const slices = chart.series[0].values.length;
    this.layers = chart.layers.map(() => new Float64Array(slices));
    for (const { layer, values } of series) values.forEach((value, slice) => (this.layers[layer][slice] += value));
    const most = this.layers[0].reduce((most, _, slice) => Math.max(most, this.layers.reduce((sum, layer) => sum + layer[slice], 0)), 0);
    this.top = unit.top(most);
    const keys = chart.layers.map(({ name }, layer) => [this.inks[layer], name]);
    this.legend.replaceChildren(...legend(keys.filter((_, layer) => this.layers[layer].some(Boolean))));
    this.hint.textContent = lanes && series.some(({ pid }) => !pid) ? "Of all processes" : chart.hint;
    this.view.scroller.setAttribute("aria-label", `${chart.title} over time, up to ${unit.mark(this.top)}`);
  }

  /** Each layer's mean over one of the timeline's bins. */
  valuesAt(bin) {
    const { model, count } = this.timeline;
    const slices = this.layers[0].length;
    const scale = (slices * (model.end - model.start)) / (1000 * (model.facts.end - model.facts.start)) / count;
    const [from, to] = [bin * scale, Math.min(slices, (bin + 1) * scale)];
    return this.layers.map((layer) => {
      let sum = 0;
      for (let slice = Math.floor(from); slice < to; slice++) sum += layer[slice] * (Math.min(to, slice + 1) - Math.max(from, slice));
      return to > from ? sum / (to - from) : 0;
    });
  }

  draw() {
    const { timeline, height } = this;
    const { pen } = this.view.begin(height);
    if (!this.layers || !timeline.count) return;
    const inks = this.inks.map(colour);
    pen.fillStyle = colour("well");
    pen.fillRect(timeline.left, 0, timeline.count * BIN, height);
    for (let bin = 0; bin < timeline.count; bin++) {
      let y = height;
      this.valuesAt(bin).forEach((value, layer) => {
        const size = (height * value) / this.top;
        pen.fillStyle = inks[layer];
        pen.fillRect(timeline.left + bin * BIN, (y -= size), BIN, size);
      });
    }
    pen.font = `11px ${colour("sans")}`;
    pen.fillStyle = colour("faint");
    pen.textAlign = "right";
    pen.fillText(this.unit.mark(this.top), timeline.left - 8, 7);
    pen.fillText("0", timeline.left - 8, height - 6);
    if (timeline.range) timeline.drawRange(pen, 0, height);
  }

  explain(event) {
    const { timeline, unit } = this;
    const { x } = this.view.point(event);
    const bin = Math.floor((x - timeline.left) / BIN);
    if (bin < 0 || bin >= timeline.count) return showTooltip(event);
    const values = this.valuesAt(bin);
    const line = (value, ...name) => make("p", "reading", make("span", "", ...name), make("b", "", unit.text(value)));
    const lines = values.flatMap((value, layer) => (value ? [line(value, swatch(this.inks[layer]), this.chart.layers[layer].name)] : []));
    const sum = values.reduce((a, b) => a + b);
    showTooltip(event, line(sum, `${this.chart.title} at ${seconds(timeline.timeAt(x) / 1000)}`), ...lines.reverse());
  }
}
