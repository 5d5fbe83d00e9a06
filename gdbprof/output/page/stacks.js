// The profile's flame graph. A box's children are worked out only when it is wide enough to show
// them and their row is in view, so the cost of a picture does not grow with the number of stacks.

const KIND_NAMES = { python: "Python", cython: "Cython", native: "Native", marker: "Marker" };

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
    const { own, total, doubt, cpuWait, squares, ownDoubt, ownSquares, ownCpuWait } = model.counts;
    this.groups = this.byLine ? model.lines : model.functions;
    // `nodes` are the model's nodes that a box stands for; inverted, `leaves` are where each began.
    this.root = { item: ALL, depth: 0, start: 0, total: total[0], own: 0, doubt: doubt[0], squares: squares[0], cpuWait: cpuWait[0], nodes: [0] };
    this.deepest = 0;
    const leaves = [];
    for (let node = 1; node < own.length; node++) {
      if (!own[node]) continue;
      leaves.push(node);
      this.deepest = Math.max(this.deepest, model.depth[node]);
    }
    if (!this.zoomed) this.fit(leaves);
    this.weights = this.focus < 0 ? [own, ownDoubt, ownSquares, ownCpuWait] : [total, doubt, squares, cpuWait];
    if (this.focus >= 0) {
      const nodes = model.entries(this.focus);
      const [sum, doubts, sumOfSquares, waits] = this.weights.map((each) => nodes.reduce((sum, node) => sum + each[node], 0));
      const item = { kind: "marker", name: this.inverted ? "callers of" : "all calls of", place: model.functions.items[this.focus].name };
      Object.assign(this.root, { item, nodes, leaves: nodes, total: sum, doubt: doubts, squares: sumOfSquares, cpuWait: waits });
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
        found.set(group, Object.assign(child, { start: 0, total: 0, own: 0, doubt: 0, squares: 0, cpuWait: 0, nodes: [], leaves: [] }));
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
        child.cpuWait += this.weights[3][leaf];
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
        child.cpuWait += counts.cpuWait[node];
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
    if (box.doubt) facts.push(`${percent(box.doubt / weight)} not merged exactly`);
    return facts;
  }
}
