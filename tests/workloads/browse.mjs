// Clicks through the page of `v8tap view` on service.cjs. Usage: browse.mjs PACKAGES CHROMIUM LINK recording|live|dump
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';

const [packages, executablePath, link, subject] = process.argv.slice(2);
const { chromium } = createRequire(`${packages}/`)('playwright-core');
const browser = await chromium.launch({ executablePath });
const page = await browser.newPage({ viewport: { width: 1400, height: 900 }, colorScheme: 'light' });
const faults = [];
page.on('pageerror', (error) => faults.push(error));
page.on('dialog', () => faults.push('a name ran as code'));
page.on('request', (request) => request.url().startsWith(link) || faults.push(request.url()));

const settled = () => page.locator('body[aria-busy=false]').waitFor();
const fail = async (error) => assert.fail(`${error.message}\n${page.url()}\n${await page.innerText('body')}`);
const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor().catch(fail);
const state = (key) => new URLSearchParams(new URL(page.url()).hash.slice(1)).get(key);
const whole = async () => Number((await page.textContent('#status')).split(' ')[0].replaceAll(',', ''));
const act = (action) => action.then(settled);
const tab = (name) => act(page.getByRole('tab', { name }).click());
const press = (key) => act(page.keyboard.press(key));
const picture = () => page.locator('canvas').evaluate((canvas) => canvas.toDataURL());
const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

async function timeline() {
  const [all, track] = [await whole(), await page.locator('.track').first().boundingBox()];
  await page.mouse.move(track.x + 0.05 * track.width, track.y + 10);
  await page.mouse.down();
  await page.mouse.move(track.x + 0.25 * track.width, track.y + 10);
  await act(page.mouse.up());
  const part = await whole();
  assert(part > 0 && part < all / 2, `${part} of ${all}`);
  await act(page.reload());
  assert.equal(await whole(), part);
  await press('Escape');
  assert.equal(await whole(), all);
  await act(page.locator('.lane > button').first().click());
  assert(state('thread') && (await whole()) > all / 2);
  await act(page.click('.chip'));
  await act(page.click('.stall'));
  await shows('.chip', /Stall: \d+ ms, blocked in futex: wait/);
  // The same turn of the loop may have run a timer too.
  await act(page.fill('#search', 'stall /'));
  await shows('#status', /Found in ([6-9]\d|100)\.\d%/);
  await act(page.fill('#search', ''));
  await act(page.click('.chip'));
}

async function flame() {
  const byKind = await picture();
  await act(page.selectOption('#colour', 'tier'));
  await shows('#legend', 'turbofan');
  assert.notEqual(await picture(), byKind);
  await act(page.check('#frames input'));
  await act(page.locator('canvas').click({ position: { x: 100, y: 18 * 2 + 9 } }));
  await shows('#status', /^turn +total/);
  assert(state('root'));
  await page.locator('.flame').focus();
  await press('ArrowDown');
  await shows('#status', /^divide +total/);
  const root = state('root');
  await press('Enter');
  assert.notEqual(state('root'), root);
  await act(page.goBack());
  assert.equal(state('root'), root);
  await page.mouse.move(0, 0);
  await press('/');
  await page.keyboard.type('divide');
  await shows('#status', /Found in [3-9]\d\.\d%/);
  await act(page.goto(link));
}

async function tables() {
  await press('2');
  await shows('tbody tr:first-child', 'divide');
  await shows('tbody', String.raw`<img src=x onerror=alert(1)>\u{1b}[31m`);
  await act(page.selectOption('#event', 'off-cpu'));
  await shows('th', 'Time');
  await act(page.selectOption('#event', 'cpu'));
  await tab('Top down');
  await shows('tbody', 'uv_run');
  await tab('Bottom up');
  await page.locator('.twist').first().click();
  await shows('tbody tr:nth-child(2)', 'turn');
  await page.locator('tbody tr').first().press('ArrowLeft');
  assert.equal(await page.locator('tbody tr:nth-child(2) .name').textContent().then((name) => name === 'turn'), false);
  await tab('Deopts');
  await shows('#status', 'top tier');
  await tab('Stalls');
  await shows('tbody', 'blocked in futex');
  await tab('Functions');
  await act(page.locator('button.name').first().click());
  await shows('.heading', 'divide');
}

async function code() {
  await act(page.getByLabel('Kind of code').selectOption('turbofan'));
  await act(page.locator('.functions button', { hasText: 'divide' }).click());
  await page.locator('.assembly .row', { hasText: 'idiv' }).last().click();
  await shows('.source .selected', '% divisors');
  await shows('.source .keyword', 'for');
  await page.locator('.source .row', { hasText: '% divisors' }).click();
  await shows('.assembly .selected', 'idiv');
  assert((await page.locator('.assembly .selected').count()) > 3);
  await page.locator('.assembly .title').first().click();
  assert.equal(state('at'), 'B0');
  const jump = page.locator('.assembly a').first();
  await jump.click();
  assert.equal(await page.textContent('.assembly .selected .gutter'), await jump.textContent());
  const at = state('at');
  await page.locator('.assembly').press('ArrowUp');
  assert.equal(Number(state('at').slice(1)), Number(at.slice(1)) - 1);
}

await act(page.goto(link));
if (subject === 'live') {
  await press('2');
  await shows('tbody', 'divide');
  const first = await page.textContent('#status');
  await page.locator('#status', { hasNotText: first }).waitFor();
  await page.click('#pause');
  await shows('#pause', 'Resume');
} else if (subject === 'dump') {
  await code();
} else {
  for (const step of [timeline, flame, tables, code]) await step();
  await shows('.assembly .heat-3', '%');
  const light = await background();
  await act(page.click('#theme'));
  assert.notEqual(await background(), light);
}
assert.deepEqual([faults, await page.locator('img').count()], [[], 0]);
await browser.close();
