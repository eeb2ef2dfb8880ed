// Figures as text. `size`, `duration` and `printable` give the same text as base/format.cpp.

const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);
const number = (n) => n.toLocaleString("en");
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * Math.min(1, Math.max(0, share))).toFixed(2)}%`;
const padded = (n, width, radix = 10) => n.toString(radix).padStart(width, "0");

// C++ rounds an exact tie to the even digit, and toFixed rounds it up. They differ only at x.25.
const oneDecimal = (value) => (value % 1 === 0.25 ? value - 0.05 : value).toFixed(1);

function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  let value = bytes / 1000;
  let unit = 0;
  for (; value >= 999.95; unit++) value /= 1000;
  return `${oneDecimal(value)} ${["KB", "MB", "GB", "TB", "PB", "EB"][unit]}`;
}

// A time that has passed counts as zero.
function duration(seconds) {
  const nanoseconds = Math.round(Math.max(0, seconds) * 1e9);
  const whole = Math.floor(nanoseconds / 1e9);
  const minutes = Math.floor(whole / 60);
  if (whole < 1) return `${Math.floor(nanoseconds / 1e6)} ms`;
  if (minutes < 3) return `${oneDecimal(nanoseconds / 1e9)} s`;
  if (minutes < 60) return `${minutes}m${padded(whole % 60, 2)}s`;
  return `${Math.floor(minutes / 60)}h${padded(minutes % 60, 2)}m`;
}

function durationInWords(seconds) {
  if (seconds < 120) return count(Math.max(0, Math.floor(seconds)), "second");
  if (seconds < 7200) return count(Math.floor(seconds / 60), "minute");
  return count(Math.floor(seconds / 3600), "hour");
}

const DATE_FORMAT = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
const dateAndTime = (unixSeconds) => DATE_FORMAT.format(unixSeconds * 1000);

function printable(text) {
  return text.replace(/[\x00-\x1f\x7f-\x9f]/g, (control) => {
    const code = control.charCodeAt(0);
    return code < 0x80 ? `\\x${padded(code, 2, 16)}` : `\\u${padded(code, 4, 16)}`;
  });
}
