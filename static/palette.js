// Drawing code takes its colours from the style sheet, so that it follows the theme.
const SERIES = 8;

export const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const seriesColour = (index) => token(`series-${index % SERIES}`);
