// Each update describes the page anew with `el`, and `update` applies only the differences. A node
// therefore lasts as long as what it shows, and keeps its focus, its selection and a screen
// reader's place.

const ROWS = 20;
const MORE_ROWS = 100;

const byId = (id) => document.getElementById(id);

// Strings become text nodes, so a name or a key is never read as markup. A node whose siblings
// come, go or change places needs a "data-key".
function el(selector, { onclick = null, ...attributes }, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.onclick = onclick;
  node.append(...children.filter(Boolean));
  return node;
}

function button(key, label, action, attributes = {}) {
  const onclick = () => {
    action();
    render();
  };
  return el("button", { "data-key": key, onclick, ...attributes }, label);
}

function selectedRange() {
  const selection = getSelection();
  return selection.isCollapsed ? null : selection.getRangeAt(0);
}

const isInUse = (node) => node.contains(document.activeElement) || Boolean(selectedRange()?.intersectsNode(node));

// Replaces only the characters that differ, since a selection does not outlive its characters.
function updateText(node, text) {
  const old = node.data;
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === text[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  const range = selectedRange();
  const endsInChange = range?.endContainer === node && range.endOffset > head && range.endOffset <= old.length - tail;
  node.replaceData(head, old.length - tail - head, text.slice(head, text.length - tail));
  if (endsInChange) range.setEnd(node, text.length - tail);
}

function updateNode(node, wanted) {
  if (node instanceof Text) return updateText(node, wanted.data);
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  node.onclick = wanted.onclick;
  update(node, [...wanted.childNodes]);
}

// A node without a key is known by its place among the others of its tag that have none.
function byKey(nodes) {
  const seen = {};
  const placeOf = ({ nodeName }) => `${nodeName} ${(seen[nodeName] = (seen[nodeName] ?? 0) + 1)}`;
  return new Map(nodes.map((node) => [node.dataset?.key ?? placeOf(node), node]));
}

function update(parent, children) {
  const old = byKey([...parent.childNodes]);
  const wanted = byKey(children.filter(Boolean));
  for (const [key, node] of old) {
    if (!wanted.has(key)) node.remove();
  }
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const node = old.get(key) ?? child;
    if (node !== child) updateNode(node, child);
    // Moving a node takes away its focus and selection, so the others move around one that is in use.
    if (node === next) next = node.nextSibling;
    else if (node === child || !isInUse(node)) parent.insertBefore(node, next);
    else if (next?.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING) next = node.nextSibling;
  }
}

const setText = (id, text) => update(byId(id), [text && new Text(text)]);

// Shows the first rows of a long list, and more on request.
class RowLimit {
  constructor(id, rows) {
    this.id = id;
    this.rows = rows;
  }

  // A row that is in use stays, even when others have taken its place among the first.
  take(items, keyOf) {
    const inUse = new Set([...byId(this.id).children].filter(isInUse).map((row) => row.dataset.key));
    return items.filter((item, i) => i < this.rows || inUse.has(keyOf(item)));
  }

  moreButton(total) {
    return total > this.rows &&
      button("more", `Show more (${number(this.rows)} of ${number(total)})`, () => (this.rows += MORE_ROWS), { id: `more-${this.id}` });
  }
}
