// What is lost now. It has a card of its own, so no drain can push it out of view.

const KEYS_NAMED = 5;
const KEYS_PER_PAGE = 200;

const lossLimit = new RowLimit("losses", 5);
// One loss at a time shows all of its keys, a page at a time, which bounds the size of the document.
const browsing = { id: null, page: 0 };

const lossKey = (loss) => `loss ${loss.id}`;
const keysMissing = () => (keyLists.failure || contact.failure
  ? `Not all keys could be fetched from the coordinator: ${keyLists.failure ?? contact.failure}.`
  : "Fetching all keys…");

// Returns the losses that match, newest first, each with its keys that match.
function findLosses(losses, query) {
  refreshKeys(losses, (loss) => query !== "" || loss.id === browsing.id);
  return losses.map((loss) => ({ loss, keys: keysOf(loss, query) }))
    .filter(({ loss, keys }) => keys.length > 0 || loss.worker.toLowerCase().includes(query))
    .reverse();
}

function pager(total) {
  const last = Math.ceil(total / KEYS_PER_PAGE) - 1;
  const first = browsing.page * KEYS_PER_PAGE;
  // A button that is disabled outright would lose the focus.
  const turn = (label, page) => {
    const possible = page >= 0 && page <= last;
    return button(label, label, () => possible && (browsing.page = page), { "aria-disabled": !possible });
  };
  return last > 0 ? [turn("Previous", browsing.page - 1), turn("Next", browsing.page + 1),
    el("span.faint", {}, `${number(first + 1)} to ${number(Math.min(total, first + KEYS_PER_PAGE))} of ${number(total)}`)] : [];
}

function lossRow({ loss, keys }, { now, query }) {
  const open = browsing.id === loss.id;
  if (open) browsing.page = Math.max(0, Math.min(browsing.page, Math.ceil(keys.length / KEYS_PER_PAGE) - 1));
  const listed = open ? keys.slice(browsing.page * KEYS_PER_PAGE, (browsing.page + 1) * KEYS_PER_PAGE) : keys.slice(0, KEYS_NAMED);
  const complete = hasAllKeys(loss);
  const unknown = complete ? loss.lost_objects - keysOf(loss).length : 0;
  const toggle = () => Object.assign(browsing, { id: open ? null : loss.id, page: 0 });
  return el("div.row.loss", { "data-key": lossKey(loss) },
    el("div", {}, el("span.name", {}, loss.worker), el("small.faint", {}, `${dateAndTime(loss.at)}, ${durationInWords(now - loss.at)} ago`)),
    el("div.rest", {},
      el("div", {}, el("b.bad", {}, `${size(loss.lost_bytes)} in ${count(loss.lost_objects, "object")}`),
        `${loss.drain === null ? "" : `, in drain ${loss.drain}`}: ${loss.cause}`),
      unknown > 0 && el("small.warn", { "data-key": "unknown" }, `No key is known for ${count(unknown, "object")}.`),
      (open || query) && !complete && el("small.warn", { "data-key": "missing" }, keysMissing()),
      (open || keys.length > KEYS_NAMED) && el("div.buttons", { "data-key": "buttons" },
        button("all", open ? "Show fewer keys" : `Show all ${complete ? count(keys.length, "key") : "keys"}`, toggle, { "aria-expanded": open }),
        ...(open ? pager(keys.length) : [])),
      el("ul.keys", {}, ...listed.map((key, i) => el("li", { "data-key": key === listed[i - 1] ? `${i}\n` : key }, key)))));
}

function lossRows(found, view) {
  const rows = lossLimit.take(found, ({ loss }) => lossKey(loss)).map((one) => lossRow(one, view));
  return [...rows, lossLimit.moreButton(found.length)];
}

// navigator.clipboard is missing on plain HTTP, and this way works everywhere.
function copyText(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return copied;
}

// Copies the keys that match the search, one to a line.
async function copyKeys() {
  if (!contact.latest.status.losses.every(hasAllKeys)) {
    setText("copied", "Fetching all keys…");
    await fetchKeys();
    if (keyLists.failure) return setText("copied", `Nothing was copied. ${keysMissing()}`);
  }
  const { losses } = contact.latest.status;
  if (!losses.every(hasAllKeys)) return setText("copied", "Nothing was copied, because the losses have just changed. Copy again.");
  const keys = losses.flatMap((loss) => keysOf(loss, searchQuery()));
  // A browser allows copying only for a moment after a click, which the fetch may have outlasted.
  const copied = copyText(`${keys.join("\n")}\n`);
  setText("copied", copied ? `Copied ${count(keys.length, "key")}.` : "The browser did not allow copying. Copy again.");
}
