// The profile's flame graph. A box's children are worked out only when it is wide enough to show
// them and their row is in view, so the cost of a picture does not grow with the number of stacks.

const KIND_NAMES = { python: "Python", cython: "Cython", native: "Native", marker: "Marker" };

/** `doubt` is the weight of the samples that were not merged exactly, and `doubtful` their number. */
function emptyBox(fields) {
  return { start: 0, own: 0, total: 0, doubt: 0, doubtful: 0, squares: 0, cpuWait: 0, nodes: [], leaves: [], ...fields };
}

function addSums(box, sums, node) {
  box.total += sums.total[node];
  box.doubt += sums.doubt[node];
  box.doubtful += sums.doubtful[node];
  box.squares += sums.squares[node];
  box.cpuWait += sums.cpuWait[node];
  return box;
}

class StackFlame extends Flame {
  constructor(model, onZoom) {
    super((box) => onZoom(this.lineage(box).slice(1).map(({ group }) => group), box.item.label));
    this.model = model;
    this.inverted = false;
    this.byLine = false;
    this.focus = -1; // a function, from which all stacks are drawn
  }

  /** Start again from the model's counts, and zoom as far along a path of groups as it goes. */
  rebuild(path) {
    const { model } = this;
    const { own, ending, passing } = model.counts;
    this.groups = this.byLine ? model.lines : model.functions;
    // `nodes` are the model's nodes that a box stands for; inverted, `leaves` are where each began.
    this.root = addSums(emptyBox({ item: ALL, depth: 0, nodes: [0] }), passing, 0);
    this.deepest = 0;
    const leaves = [];
    for (let node = 1; node < own.length; node++) {
      if (!own[node]) continue;
      leaves.push(node);
      this.deepest = Math.max(this.deepest, model.depth[node]);
    }
    if (!this.zoomed) this.fit(leaves);
    this.leafSums = this.focus < 0 ? ending : passing;
    if (this.focus >= 0) {
      const nodes = model.entries(this.focus);
      const item = { kind: "marker", name: this.inverted ? "callers of" : "all calls of", place: model.functions.items[this.focus].name };
      this.root = nodes.reduce((box, node) => addSums(box, passing, node), emptyBox({ item, depth: 0, nodes, leaves: nodes }));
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
        child = emptyBox({ item: this.groups.items[group], group, parent: box, depth: box.depth + 1 });
        found.set(group, child);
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
        addSums(child, this.leafSums, leaf);
        continue;
      }
      const isEntry = this.focus >= 0 && !box.depth;
      for (let node = isEntry ? box.nodes[i] : firstChild[box.nodes[i]]; node; node = isEntry ? 0 : nextSibling[node]) {
        if (!counts.total[node]) continue;
        addSums(childFor(node), counts.passing, node).own += counts.own[node];
      }
    }
    box.nodes = box.leaves = null;
    return this.arrange(box, [...found.values()]);
  }

  foundGroups() {
    return this.model.foundGroups(this.groups);
  }

  inkOf(box) {
    return box.item.kind;
  }

  figures(box) {
    const { model } = this;
    const { weight } = model.counts;
    if (!weight) return ["no sample passes these filters"];
    const range = box.total < weight && model.range(box.total, box.squares);
    const facts = [`${percent(box.total / weight)}${range ? ` (${range})` : ""}, ${model.size(box.total)}`];
    if (box.own) facts.push(`${percent(box.own / weight)} in the function itself`);
    if (box.cpuWait) facts.push(`${percent(box.cpuWait / weight)} waiting for a CPU`);
    if (box.doubt) facts.push(`${counted(box.doubtful, "sample")} not merged exactly`);
    return facts;
  }
}
