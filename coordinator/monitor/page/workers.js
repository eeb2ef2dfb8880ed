// The workers, each with what it holds and its forecast.

const workerLimit = new RowLimit("workers", ROWS);

const workerKey = (worker) => `worker ${worker.name}`;
const isBehind = (part) => ["no_room", "immovable", "parked"].includes(part.cause);
const holding = (worker) => size(worker.bytes) + (worker.bucket ? "" : ` of ${size(worker.memory)}`);
const isInDanger = (worker, open) => isExposed(worker) || worker.suspect || shortfallsOf(open.get(worker.name)).length > 0;

function forecastLabel(worker, now) {
  const forecast = worker.if_noticed_now;
  if (worker.suspect) return el("span.warn", {}, "suspect: not heard from");
  if (worker.state === "holding") {
    return el("span.warn", {}, worker.starts_at ? `holding, sends within ${duration(worker.starts_at - now)}` : "holding");
  }
  if (!forecast) return el("span", {}, worker.state !== "running" ? worker.state : worker.bucket ? "parks data in a bucket" : "parks data on disk");
  if (forecast.lost_bytes) return el("span.bad", {}, `would lose ${size(forecast.lost_bytes)} if noticed now`);
  const notice = forecast.notice_seconds === null ? "" : ` of its ${duration(forecast.notice_seconds)}`;
  return el("span.good", {}, `could be saved in ${duration(forecast.estimated_seconds)}${notice}`);
}

function workerRow(worker, { status, open, now }) {
  const part = (kind, bytes) => el(`i.${kind}`, { style: `width:${percent(bytes / Math.max(1, worker.memory))}` });
  const note = (key, tone, text) => el(`small.${tone}.wide`, { "data-key": key }, text);
  const reserved = worker.reserved ? `, ${size(worker.reserved)} reserved` : "";
  const spare = worker.spare_bytes ? `, ${size(worker.spare_bytes)} of it spare copies` : "";
  const unprotected = status.protection.mode === "off" ? [] : worker.unprotected;
  return el("div.row.worker", { "data-key": workerKey(worker) },
    el("div", {}, el("span.name", {}, worker.name), el("small.faint", {}, [worker.bucket, worker.machine, worker.zone].filter(Boolean).join(", "))),
    el("div", {}, el("div.memory", { "aria-hidden": true }, part("held", worker.bytes), part("reserved", worker.reserved)),
      el("small.faint", {}, `${holding(worker)} in ${count(worker.objects, "object")}${spare}${reserved}`)),
    el("div", {}, ...shortfallLabels(open.get(worker.name)), forecastLabel(worker, now), worker.at_risk && el("small.warn", {}, "at risk of a notice")),
    worker.cannot_see_notices && note("notices", "bad", `unprotected: cannot see notices from ${worker.cannot_see_notices}`),
    worker.cannot_use_bucket && note("bucket", "bad", `cannot use the bucket: ${worker.cannot_use_bucket}`),
    ...unprotected.map((one) => note(`unprotected ${one.cause}`, isBehind(one) ? "warn" : "faint", `${size(one.bytes)} unprotected: ${one.reason}`)));
}

// Those that need attention come first.
function workerRows(workers, view) {
  const urgency = (worker) => {
    const leaving = worker.state !== "running";
    if (isInDanger(worker, view.open)) return leaving || worker.suspect ? 0 : 1;
    return leaving ? 2 : worker.at_risk || worker.unprotected.some(isBehind) ? 3 : 4;
  };
  const rows = workerLimit.take([...workers].sort((a, b) => urgency(a) - urgency(b)), workerKey).map((worker) => workerRow(worker, view));
  return rows.length ? [...rows, workerLimit.moreButton(workers.length)] : [el("p.faint", {}, "No worker has joined, or all have gone.")];
}

// One cell for each worker, for a fleet that has too many for rows.
function fleetMap(workers, { open, query }) {
  if (workers.length <= ROWS || query) return [];
  return workers.map((worker) => el(`i.${isInDanger(worker, open) ? "exposed" : worker.state}`, {
    "data-key": worker.name,
    style: `--share:${percent(worker.bytes / Math.max(1, worker.memory))}`,
    title: `${worker.name}: ${holding(worker)}`,
  }));
}
