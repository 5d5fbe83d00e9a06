// A flame graph on a canvas: its drawing, zoom, tooltip and keys. Only the rows in view are drawn.
//
// A subclass sets `root` and `deepest`, and gives a box's `children`, its colour (`inkOf`), its
// `figures` in words, and the `foundGroups` of a search. A box has an `item` that names it, a
// `group`, a `parent`, a `depth`, and a `start` and a `total` that place it.

const ROW = 21;
const THINNEST = 0.7; // pixels
const ALL = { kind: "marker", name: "all", place: "" };

class Flame {
  constructor(choose) {
    this.choose = choose;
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

  /** Give a box its children, the widest first. */
  arrange(box, children) {
    box.children = children.sort((a, b) => b.total - a.total || a.group - b.group);
    let { start } = box;
    for (const child of children) {
      child.start = start;
      start += child.total;
    }
    return children;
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
    const inks = {};
    const inkNamed = (name) => (inks[name] ??= colour(name));
    const found = this.foundGroups();
    const hatch = hatching(pen);
    const keyed = this.view.scroller.matches(":focus-visible") ? this.cursor : null;
    pen.font = `12px ${colour("mono")}`;
    const letter = pen.measureText("m").width;
    for (const { box, x, width } of this.drawn) {
      const y = box.depth * ROW - this.top;
      const inner = width > 3 ? width - 1 : width;
      const faded = found ? !found[box.group] : box.depth < this.zoomed.depth;
      pen.globalAlpha = faded ? 0.35 : 1;
      pen.fillStyle = inkNamed(box.crowd ? "well" : this.inkOf(box));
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
        pen.fillStyle = inkNamed("box-ink");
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
        pen.strokeStyle = inkNamed(outline);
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
    this.reveal();
  }

  /** Bring the graph into the window, with its buttons and its line of details. */
  reveal() {
    this.view.scroller.closest("section").scrollIntoView({ block: "nearest" });
  }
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
