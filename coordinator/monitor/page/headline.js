// The totals, and what puts data in danger now.

const dangerLimit = new RowLimit("dangers", 3);

const wouldLose = (worker) => worker.if_noticed_now?.lost_bytes ?? 0;
const isExposed = (worker) => wouldLose(worker) > 0 || worker.cannot_see_notices !== null;

// Returns the drains that are still open, by worker. One that has missed its deadline is `partial`,
// and is open for as long as its worker is leaving.
function openDrains({ workers, drains }) {
  const leaving = new Set(workers.filter((worker) => worker.state !== "running").map((worker) => worker.name));
  const newest = new Map(drains.map((drain) => [drain.worker, drain]));
  return new Map([...newest].filter(([name, { outcome }]) => outcome === "running" || (outcome === "partial" && leaving.has(name))));
}

const ADD_ROOM = "add a worker, or a parking disk or bucket";

// What an open drain may fail to save, the most urgent first.
const SHORTFALLS = [
  {
    bytes: (drain) => (drain.outcome === "partial" ? drain.lost_bytes : 0),
    label: (amount) => `Overdue with ${amount}`,
    clause: (amount) => `is past its deadline with ${amount} not saved`,
    help: (drain) => (drain.bytes_without_room ? ADD_ROOM : "keep its machine up until it has sent the rest"),
  },
  {
    bytes: (drain) => (drain.outcome === "running" ? drain.bytes_without_room : 0),
    label: (amount) => `No room for ${amount}`,
    clause: (amount) => `has no room for ${amount}`,
    help: () => ADD_ROOM,
  },
  {
    bytes: (drain) => (drain.outcome === "running" ? drain.bytes_without_time : 0),
    label: (amount) => `No time for ${amount}`,
    clause: (amount) => `cannot send ${amount} in time`,
    help: () => "it needs a faster link, or spare copies before the notice",
  },
];

const shortfallsOf = (drain) => (drain ? SHORTFALLS.filter((kind) => kind.bytes(drain) > 0) : []);
const shortfallLabels = (drain) => shortfallsOf(drain).map((kind) => el("div.bad", {}, kind.label(size(kind.bytes(drain)))));

// `summary` has no figure that changes as data moves, because a screen reader reads it out.
function outlook({ status: { workers, losses, awaited_workers }, open }) {
  const verdict = (tone, figure, note, summary = `${figure}: ${note}`) => ({ tone, figure, note, summary });
  for (const kind of SHORTFALLS) {
    const short = [...open.values()].filter((drain) => kind.bytes(drain) > 0);
    const where = `on ${count(short.length, "leaving worker")}`;
    if (short.length) return verdict("bad", kind.label(size(sum(short, kind.bytes))), where, `${kind.label("data")} ${where}`);
  }
  const suspect = workers.filter((worker) => worker.suspect).length;
  const exposed = workers.filter(isExposed).length;
  if (awaited_workers.length) return verdict("bad", `${number(awaited_workers.length)} awaited`, "not back since the restart, and may be gone");
  if (suspect) return verdict(exposed ? "bad" : "warn", `${number(suspect)} suspect`, "not heard from, and may be gone");
  if (exposed) return verdict("bad", `${number(exposed)} exposed`, "a notice now could lose data");
  if (!workers.length) return verdict("warn", "No workers", "nothing can hold data");
  if (open.size) return verdict("plain", "Draining", "all should be saved");
  if (workers.every((worker) => worker.parking)) return verdict("warn", "Only parking", "no worker holds data in memory");
  return verdict("good", "Safe", `${losses.length ? "what is left" : "all data"} would survive one notice`);
}

function tiles(view) {
  const { workers, machines, drains, losses, held_bytes, awaited_workers } = view.status;
  const [noLossTone, noLossNote] = awaited_workers.length ? ["warn", "so far; some data is not back yet"] : ["good", "nothing is missing"];
  const tile = (id, title, figure, tone, note) =>
    el("div.card", { id }, el("span.faint", {}, title), el(`b.${tone}`, {}, figure), el("span.faint.note", {}, note));
  const { tone, figure, note } = outlook(view);
  const leaving = workers.filter((worker) => worker.state !== "running").length;
  const capacity = size(sum(workers, (worker) => (worker.bucket ? 0 : worker.memory)));
  const saving = drains.filter((drain) => drain.outcome !== "cancelled");
  return [
    contact.failure ? tile("outlook", "Outlook", "Unknown", "warn", `at last contact: ${figure}`) : tile("outlook", "Outlook", figure, tone, note),
    tile("lost", "Lost", size(sum(losses, (loss) => loss.lost_bytes)), losses.length ? "bad" : noLossTone,
      losses.length ? `in ${count(sum(losses, (loss) => loss.lost_objects), "object")}` : noLossNote),
    tile("saved", "Saved", size(sum(saving, (drain) => drain.saved_bytes)), "plain", `in ${count(saving.length, "drain")}`),
    tile("held", "Data held", size(held_bytes), "plain", `of ${capacity}${workers.some((worker) => worker.bucket) ? " and a bucket" : ""}`),
    tile("fleet", "Workers", number(workers.length), "plain", `${number(leaving)} leaving${machines.pending ? `, ${number(machines.pending)} expected` : ""}`),
  ];
}

function announcement(view) {
  const { losses } = view.status;
  const workers = new Set(losses.map((loss) => loss.worker)).size;
  return `${outlook(view).summary}. ${workers ? `Data of ${count(workers, "worker")} is lost.` : "Nothing is lost."}`;
}

function dangerLines({ open, now }) {
  const soonest = [...open.values()].sort((a, b) => (a.deadline ?? Number.MAX_VALUE) - (b.deadline ?? Number.MAX_VALUE));
  const dangers = soonest.flatMap((drain) => shortfallsOf(drain).map((kind) => ({ drain, kind })));
  const keyOf = ({ drain, kind }) => `${drain.id} ${SHORTFALLS.indexOf(kind)}`;
  const line = ({ drain, kind }) => el("p.bad", { "data-key": keyOf({ drain, kind }) },
    el("b", {}, drain.worker), ` ${kind.clause(size(kind.bytes(drain)))}: ${kind.help(drain)}.`,
    drain.deadline > now && el("span", {}, ` ${duration(drain.deadline - now)} left.`));
  return [...dangerLimit.take(dangers, keyOf).map(line), dangerLimit.moreButton(dangers.length)];
}

function protectionLines({ workers, protection }) {
  const total = (read) => size(sum(workers, read));
  return [
    protection.mode !== "off" && el("p", { "data-key": "mode" },
      `Protection is ${protection.mode}: ${total((w) => w.spare_bytes)} of spare copies, ${total((w) => w.unprotected_bytes)} unprotected.`),
    protection.recommended_because && el("p.warn", { "data-key": "advice" },
      `This fleet needs protect = "${protection.recommended}", since ${protection.recommended_because}.`),
  ];
}
