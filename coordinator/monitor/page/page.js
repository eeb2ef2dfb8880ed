// Puts the parts together, and applies the search to them.

const searchQuery = () => byId("filter").value.trim().toLowerCase();

function matchCount(workers, drains, losses, view) {
  const found = [[workers.length, "worker"], [drains.length, "drain"], [sum(losses, ({ keys }) => keys.length), "lost key"]]
    .filter(([n]) => n > 0).map(([n, noun]) => count(n, noun));
  if (!found.length && losses.length) found.push("lost data without known keys");
  const result = found.length ? `Found ${found.join(", ")}.` : "Nothing matches.";
  return view.status.losses.every(hasAllKeys) ? result : `${found.length ? `${result} ` : ""}${keysMissing()}`;
}

function render() {
  renderContact();
  if (!contact.latest) return;
  const { status, now } = contact.latest;
  const query = searchQuery();
  const view = { status, now, query, open: openDrains(status) };
  const matches = (...names) => names.some((name) => name.toLowerCase().includes(query));
  const workers = status.workers.filter((worker) => matches(worker.name, worker.machine));
  const drains = status.drains.filter((drain) => matches(drain.worker, ...Object.keys(drain.sent_to)));
  const losses = findLosses(status.losses, query);

  document.querySelector("main").hidden = false;
  document.body.classList.toggle("searching", query !== "");
  byId("losses-card").hidden = !losses.length;
  byId("drains-card").hidden = query !== "" && !drains.length;
  byId("workers-card").hidden = query !== "" && !workers.length;
  byId("copy").hidden = !losses.some(({ keys }) => keys.length > 0);
  setText("copy", query ? "Copy matching keys" : "Copy all keys");
  setText("matches", query && matchCount(workers, drains, losses, view));
  setText("announcement", announcement(view));
  update(byId("tiles"), tiles(view));
  update(byId("dangers"), dangerLines(view));
  update(byId("protection"), protectionLines(status));
  update(byId("losses"), lossRows(losses, view));
  update(byId("drains"), drainRows(drains, view));
  update(byId("map"), fleetMap(workers, view));
  update(byId("workers"), workerRows(workers, view));
}

function startSearch() {
  browsing.page = 0;
  setText("copied", "");
  render();
  scrollTo(0, 0);
}

byId("filter").addEventListener("input", startSearch);
byId("map").addEventListener("click", ({ target }) => {
  if (!target.dataset.key) return;
  byId("filter").value = target.dataset.key;
  startSearch();
});
byId("copy").addEventListener("click", copyKeys);
byId("sign-in").addEventListener("click", signIn);
setInterval(renderContact, 1000);
poll();
