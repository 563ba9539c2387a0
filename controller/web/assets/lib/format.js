// Formatting of numbers, durations and times.

/** @import {Resource} from './types.js' */

export const NONE = '–';

/** @type {Record<Resource, string>} */
export const RESOURCES = {
  memory: 'Memory', heap: 'Heap', metaspace: 'Metaspace', direct_buffers: 'Direct buffers', deleted_files: 'Deleted files',
  threads: 'Threads', fds: 'Descriptors', latency: 'Latency',
};

const integerFormat = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const threeDigitFormat = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const twoDigitFormat = new Intl.NumberFormat('en', { maximumSignificantDigits: 2 });
const toSecond = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });
const toMinute = new Intl.DateTimeFormat(undefined, { timeStyle: 'short', hourCycle: 'h23' });
const toDay = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric' });

/** @param {number} n */
export const formatNumber = (n) => (n >= 100 ? integerFormat : n >= 1 ? threeDigitFormat : twoDigitFormat).format(n);

/** @param {number} n @param {string} one @param {string} [many] */
export const formatCount = (n, one, many = `${one}s`) => `${formatNumber(n)} ${n === 1 ? one : many}`;

/** @param {number} share From 0 to 1. */
export const formatPercent = (share) => `${(share < 0.01 ? twoDigitFormat : integerFormat).format(100 * share)}%`;

/** @param {number|null} rate Null if no request has finished recently. */
export const formatErrorRate = (rate) => (rate === null ? NONE : formatPercent(rate));

/** @param {Resource} resource */
export const isByteResource = (resource) => !['threads', 'fds', 'latency'].includes(resource);

/** @param {Resource} resource @param {number|null|undefined} n */
export function formatAmount(resource, n) {
  if (n === null || n === undefined) return NONE;
  if (resource === 'latency') return n < 1000 ? `${formatNumber(n)} ms` : `${formatNumber(n / 1000)} s`;
  if (!isByteResource(resource)) return formatNumber(n);
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${formatNumber(n / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/**
 * In at most two units.
 * @param {number} seconds
 */
export function formatDuration(seconds) {
  const s = Math.max(Math.round(seconds), 0);
  /** @param {number} large @param {number} small @param {string} units */
  const formatTwoUnits = (large, small, units) =>
    `${Math.floor(s / large)}${units[0]}${s % large >= small ? ` ${Math.floor((s % large) / small)}${units[1]}` : ''}`;
  return s < 60 ? `${s}s` : s < 3600 ? formatTwoUnits(60, 1, 'ms')
    : s < 86400 ? formatTwoUnits(3600, 60, 'hm') : formatTwoUnits(86400, 3600, 'dh');
}

/** @param {string} time @param {number} now */
export const formatElapsed = (time, now) => formatDuration((now - Date.parse(time)) / 1000);

/** @param {string} time @param {number} now */
export const formatTimeUntil = (time, now) => formatDuration((Date.parse(time) - now) / 1000);

/**
 * The time of day, after the date unless that is today.
 * @param {number} time
 */
export function formatTimestamp(time) {
  return new Date(time).toDateString() === new Date().toDateString() ? toSecond.format(time)
    : `${toDay.format(time)}, ${toSecond.format(time)}`;
}

/**
 * A time on an axis.
 * @param {number} time @param {number} step Milliseconds between ticks.
 */
export const formatTickTime = (time, step) => (step < 60e3 ? toSecond : step < 86400e3 ? toMinute : toDay).format(time);

/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
