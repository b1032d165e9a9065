// Number formatting.

/** 1234 is "1,234". */
export function formatCount(count) {
  return count.toLocaleString("en");
}

/** "1 problem", "1,234 problems". */
export function formatPlural(count, singular, plural = `${singular}s`) {
  return `${formatCount(count)} ${count === 1 ? singular : plural}`;
}

/** 0.1234 is "12.3%". */
export function formatPercent(fraction, decimals = 1) {
  return `${(100 * fraction).toFixed(decimals)}%`;
}
