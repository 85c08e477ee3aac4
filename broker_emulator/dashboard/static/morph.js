// Makes the page equal to a fresh copy of itself while keeping its nodes, and with them what the user has typed,
// selected, opened or focused. An element is recognised by its id, or else by its place. The contents of one with
// `data-keep` belong to the browser, and so do those of one with `data-hold` while something in it is open.

const idOf = (node) => node.getAttribute?.("id"); // not `.id`, which on a form may be a field of that name

export function morph(node, fresh) {
  if (node.isEqualNode(fresh) || node.matches?.("[data-keep], [data-hold]:has(details[open])")) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  morphChildren(node, [...fresh.childNodes]);
}

function morphChildren(parent, wanted) {
  const ids = new Set(wanted.map(idOf));
  const known = new Map();
  for (const child of [...parent.childNodes]) {
    if (!idOf(child)) continue;
    if (ids.has(idOf(child))) known.set(idOf(child), child);
    else child.remove();
  }

  let next = parent.firstChild;
  const drop = () => {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  };
  for (const fresh of wanted) {
    const id = idOf(fresh);
    const match = id ? known.get(id) : next && !idOf(next) ? next : null;
    known.delete(id);
    if (match?.nodeName !== fresh.nodeName) {
      parent.insertBefore(fresh, next);
      continue;
    }
    while (id && !idOf(next)) drop(); // sooner than move the match, which would lose its focus and scrolling
    if (match === next) next = next.nextSibling;
    else parent.insertBefore(match, next);
    morph(match, fresh);
  }
  while (next) drop();
}
