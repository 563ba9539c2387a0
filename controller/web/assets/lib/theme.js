// Light or dark follows the system until the user chooses.

import { redraw } from './dom.js';

const KEY = 'panacea-theme';
const system = matchMedia('(prefers-color-scheme: dark)');
system.addEventListener('change', redraw);

const getSystemTheme = () => (system.matches ? 'dark' : 'light');

export const getTheme = () => localStorage.getItem(KEY) ?? getSystemTheme();

export const getOppositeTheme = () => (getTheme() === 'dark' ? 'light' : 'dark');

export function switchTheme() {
  if (getOppositeTheme() === getSystemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, getOppositeTheme());
  redraw();
}
