// The flame graph. A box's children are worked out only when it is wide enough to show them and
// their row is in view, so the cost of a picture does not grow with the number of stacks.

const ROW = 21;
const THINNEST = 0.7; // pixels
const KIND_NAMES = { python: "Python", cython: "Cython", native: "Native", marker: "Marker" };
const ALL = { kind: "marker", name: "all", place: "" };

class Flame {
  constructor(model, onZoom) {
    this.model = model;
    this.onZoom = onZoom;
    this.inverted = false;
    this.byLine = false;
    this.focus = -1; // a function, from which all stacks are drawn
    this.drawn = [];
    this.view = new Viewport(byId("flame"), () => this.draw());
    const { canvas, scroller } = this.view;
    canvas.addEventListener("pointermove", (event) => this.hover(this.boxAt(event), event));
    for (const type of ["pointerleave", "pointercancel"]) canvas.addEventListener(type, (event) => this.hover(null, event));
    canvas.addEventListener("click", (event) => this.boxAt(event) && this.choose(this.boxAt(event)));
    scroller.addEventListener("keydown", (event) => this.press(event));
    scroller.addEventListener("focus", () => this.view.redraw());
    scroller.addEventListener("blur", () => this.view.redraw());
  }

  /** Start again from the model's counts, and zoom as far along a path of groups as it goes. */
  rebuild(path) {
    const { model } = this;
    const { own, total, doubt } = model.counts;
    this.groups = this.byLine ? model.lines : model.functions;
    // `nodes` are the model's nodes that a box stands for; inverted, `leaves` are where each began.
    this.root = { item: ALL, depth: 0, start: 0, total: total[0], own: 0, doubt: doubt[0], squares: model.counts.squares[0], nodes: [0] };
    this.deepest = 0;
    const leaves = [];
    for (let node = 1; node < own.length; node++) {
      if (!own[node]) continue;
      leaves.push(node);
      this.deepest = Math.max(this.deepest, model.depth[node]);
    }
    if (!this.zoomed) this.fit(leaves);
    const { ownDoubt, ownSquares, squares } = model.counts;
    this.weights = this.focus < 0 ? [own, ownDoubt, ownSquares] : [total, doubt, squares];
    if (this.focus >= 0) {
      const nodes = model.entries(this.focus);
      const [sum, doubts, sumOfSquares] = this.weights.map((each) => nodes.reduce((sum, node) => sum + each[node], 0));
      const item = { kind: "marker", name: this.inverted ? "callers of" : "all calls of", place: model.functions.items[this.focus].name };
      Object.assign(this.root, { item, nodes, leaves: nodes, total: sum, doubt: doubts, squares: sumOfSquares });
    } else if (this.inverted) Object.assign(this.root, { nodes: leaves, leaves });
    let box = this.root;
    for (const group of path) {
      const child = this.children(box).find((child) => child.group === group);
      if (!child) break;
      box = child;
    }
    this.zoom(box);
  }

  /** Be as tall as most stacks are deep. A few deep ones, such as imports, are scrolled to. */
  fit(leaves) {
    const { depth, counts } = this.model;
    const atDepth = new Float64Array(this.deepest + 1);
    for (const leaf of leaves) atDepth[depth[leaf]] += counts.own[leaf];
    let rows = 0;
    for (let left = 0.97 * counts.weight; left > 0; ) left -= atDepth[rows++];
    this.view.scroller.style.maxHeight = `min(66vh, ${Math.max(rows + 1.5, 12) * ROW}px)`;
  }

  children(box) {
    if (box.children) return box.children;
    const { parent, label, firstChild, nextSibling, counts } = this.model;
    const found = new Map();
    const childFor = (node) => {
      const group = this.groups.of[label[node]];
      let child = found.get(group);
      if (!child) {
        child = { item: this.groups.items[group], group, parent: box, depth: box.depth + 1 };
        found.set(group, Object.assign(child, { start: 0, total: 0, own: 0, doubt: 0, squares: 0, nodes: [], leaves: [] }));
      }
      child.nodes.push(node);
      return child;
    };
    for (let i = 0; i < box.nodes.length; i++) {
      if (this.inverted) {
        const [node, leaf] = [box.depth ? parent[box.nodes[i]] : box.nodes[i], box.leaves[i]];
        if (!node) continue;
        const child = childFor(node);
        child.leaves.push(leaf);
        child.total += this.weights[0][leaf];
        child.doubt += this.weights[1][leaf];
        child.squares += this.weights[2][leaf];
        continue;
      }
      const isEntry = this.focus >= 0 && !box.depth;
      for (let node = isEntry ? box.nodes[i] : firstChild[box.nodes[i]]; node; node = isEntry ? 0 : nextSibling[node]) {
        if (!counts.total[node]) continue;
        const child = childFor(node);
        child.total += counts.total[node];
        child.own += counts.own[node];
        child.doubt += counts.doubt[node];
        child.squares += counts.squares[node];
      }
    }
    box.nodes = box.leaves = null;
    box.children = [...found.values()].sort((a, b) => b.total - a.total || a.group - b.group);
    let { start } = box;
    for (const child of box.children) {
      child.start = start;
      start += child.total;
    }
    return box.children;
  }

  lineage(box) {
    const boxes = [];
    for (; box; box = box.parent) boxes.push(box);
    return boxes.reverse();
  }

  zoom(box) {
    this.zoomed = box;
    this.hovered = null;
    this.moveTo(box);
  }

  choose(box) {
    this.onZoom(this.lineage(box).slice(1).map(({ group }) => group), box.item.label);
  }

  moveTo(box) {
    this.cursor = box;
    this.view.reveal(box.depth * ROW, (box.depth + 2) * ROW);
    this.describe(box);
    this.view.redraw();
  }

  draw() {
    if (!this.root) return;
    const { pen, width, height, top } = this.view.begin(Math.max(this.deepest + 1, 4) * ROW);
    const { zoomed } = this;
    const scale = width / (zoomed.total || 1);
    const [first, last] = [Math.floor(top / ROW), Math.floor((top + height) / ROW)];
    const placed = this.lineage(zoomed).map((box) => ({ box, x: 0, width }));
    for (let i = placed.length - 1; i < placed.length; i++) {
      if (placed[i].box.depth >= last) break;
      for (const box of this.children(placed[i].box)) {
        if (box.total * scale < THINNEST) {
          // The rest are thinner still: one pale box stands for them all.
          const end = box.parent.children.at(-1);
          const rest = (end.start + end.total - box.start) * scale;
          const crowd = { depth: box.depth, children: [], crowd: true };
          if (rest >= 2) placed.push({ box: crowd, x: (box.start - zoomed.start) * scale, width: rest });
          break;
        }
        placed.push({ box, x: (box.start - zoomed.start) * scale, width: box.total * scale });
      }
    }
    this.drawn = placed.filter(({ box }) => box.depth >= first);
    this.top = top;
    this.paint(pen);
  }

  paint(pen) {
    const names = [...Object.keys(KIND_NAMES), "box-ink", "ink", "found", "accent", "well"];
    const inks = Object.fromEntries(names.map((name) => [name, colour(name)]));
    const found = this.model.foundGroups(this.groups);
    const hatch = hatching(pen);
    const keyed = this.view.scroller.matches(":focus-visible") ? this.cursor : null;
    pen.font = `12px ${colour("mono")}`;
    const letter = pen.measureText("m").width;
    for (const { box, x, width } of this.drawn) {
      const y = box.depth * ROW - this.top;
      const inner = width > 3 ? width - 1 : width;
      const faded = found ? !found[box.group] : box.depth < this.zoomed.depth;
      pen.globalAlpha = faded ? 0.35 : 1;
      pen.fillStyle = inks[box.crowd ? "well" : box.item.kind];
      pen.beginPath();
      pen.roundRect(x, y, inner, ROW - 1, inner > 8 ? 3 : 0);
      pen.fill();
      if (box.crowd) continue;
      if (box.doubt) {
        const doubtful = Math.min(inner, Math.max(2, (inner * box.doubt) / box.total));
        pen.fillStyle = hatch;
        pen.fillRect(x + inner - doubtful, y, doubtful, ROW - 1);
      }
      const room = Math.floor((inner - 8) / letter);
      if (room >= 3) {
        const { name, place } = box.item;
        const ink = faded ? 0.6 : 1;
        pen.globalAlpha = ink;
        pen.fillStyle = inks["box-ink"];
        pen.fillText(clipped(name, room), x + 5, y + ROW / 2, inner - 6);
        const left = room - name.length - 1;
        if (place && left >= Math.min(place.length, 8)) {
          const tail = place.length <= left ? place : `…${place.slice(1 - left)}`;
          pen.globalAlpha = 0.68 * ink;
          pen.fillText(tail, x + 5 + pen.measureText(name).width + letter, y + ROW / 2, left * letter);
        }
      }
      const outline = box === keyed || box === this.hovered ? "ink" : found?.[box.group] && "found";
      if (outline) {
        pen.globalAlpha = 1;
        pen.lineWidth = Math.min(inner, 1.5);
        pen.strokeStyle = inks[outline];
        pen.stroke();
      }
    }
  }

  boxAt(event) {
    const { x, y } = this.view.point(event);
    const depth = Math.floor((y + this.top) / ROW);
    const hit = this.drawn.find((at) => at.box.depth === depth && at.x <= x && x < at.x + at.width);
    return hit?.box.crowd ? null : hit?.box;
  }

  hover(box, event) {
    if (box !== this.hovered) {
      this.hovered = box;
      this.view.canvas.style.cursor = box ? "pointer" : "";
      this.view.redraw();
    }
    if (!box) return showTooltip(event);
    const { kind, name, place } = box.item;
    const facts = this.figures(box).map((text) => make("p", "", text));
    showTooltip(event, make("p", "name", swatch(kind), clipped(name, 600)), make("p", "place", place), ...facts);
  }

  figures(box) {
    const { counts } = this.model;
    const { weight, sampled } = counts;
    if (!weight) return ["no sample passes these filters"];
    const time = seconds((sampled * box.total) / weight);
    const range = box.total < weight ? ` (${interval(box.total, box.squares, counts)})` : "";
    const facts = [`${percent(box.total / weight)}${range}, ${counted(box.total, counts.noun)}, ${time}`];
    if (box.own) facts.push(`${percent(box.own / weight)} in the function itself`);
    if (box.doubt) facts.push(`${whole(box.doubt)} not merged exactly`);
    return facts;
  }

  describe(box) {
    const { name, place } = box.item;
    const title = make("b", "", clipped(name, 100));
    byId("details").replaceChildren(title, ` ${[place, ...this.figures(box)].join(" · ")}`);
  }

  press(event) {
    const { cursor, zoomed } = this;
    const siblings = cursor.depth > zoomed.depth ? cursor.parent.children : [];
    const below = cursor.depth < zoomed.depth ? this.lineage(zoomed)[cursor.depth + 1] : null;
    const moves = {
      ArrowUp: () => cursor.parent,
      ArrowDown: () => below ?? this.children(cursor)[0],
      ArrowLeft: () => siblings[siblings.indexOf(cursor) - 1],
      ArrowRight: () => siblings[siblings.indexOf(cursor) + 1],
      Home: () => this.root,
    };
    if (event.key in moves) this.moveTo(moves[event.key]() ?? cursor);
    else if (event.key === "Enter" || event.key === " ") this.choose(cursor);
    else if (event.key === "Backspace") this.choose(zoomed.parent ?? zoomed);
    else return;
    event.preventDefault();
  }
}

function clipped(text, room) {
  return text.length <= room ? text : `${text.slice(0, room - 1)}…`;
}

function hatching(pen) {
  const tile = new OffscreenCanvas(6, 6);
  const marker = tile.getContext("2d");
  marker.strokeStyle = colour("doubt");
  marker.globalAlpha = 0.6;
  for (const shift of [-6, 0, 6]) {
    marker.moveTo(shift - 1, 7);
    marker.lineTo(shift + 7, -1);
  }
  marker.stroke();
  return pen.createPattern(tile, "repeat");
}
