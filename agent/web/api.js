// What the agent answers, for the selection in the URL.

/**
 * @typedef {{id: number | null, name: string, place: string, kind: string}} Named
 * @typedef {{tid: number, name: string, title: string, samples: number, heights: number[]}} Lane
 * @typedef {{index: number, tid: number, from: number, to: number, headline: string, parts: number[]}} Stall
 * @typedef {{title: string, live: boolean, events: string[], event: string | null, start: number,
 *   duration: number, threads: Lane[], stalls: Stall[]}} Timeline
 * @typedef {[node: number, depth: number, start: number, total: number, own: number, index: number,
 *   tier: string | null, found: boolean]} Cell
 * @typedef {{unit: string, whole: number, width: number, found: number | null, functions: Named[], cells: Cell[]}} Flame
 * @typedef {[depth: number, total: number, own: number, index: number, found: boolean]} Row
 * @typedef {{unit: string, whole: number, functions: Named[], rows: Row[]}} Table
 * @typedef {{name: string, file?: string, function_line?: number, type: string, reason?: string,
 *   deopt_file?: string, line?: number, count: number, cost_ns: number, loop: boolean}} Deopt
 * @typedef {{kinds: Record<string, number>, functions: [Named, number][]}} Functions
 * @typedef {{address: number, block: number, source?: number[], inlined?: string[], target?: number,
 *   target_name?: string, samples: number, heat: number}} Instruction
 * @typedef {{name: string, file?: string, function_line?: number, line: number, samples: number, heat: number}} Line
 * @typedef {{tier?: string, kind: string, inlined_in?: {name: string}, size: number, samples: number,
 *   instructions: Instruction[], source: Line[]}} Version
 * @typedef {[kind: string, text: string][]} Tokens
 * @typedef {{function: Named, code: Version[], tokens: {source: Tokens[], instructions: Tokens[]}[]}} Listing
 * @typedef {{refresh: string[], timeline: Timeline, flame: Flame, flat: Table, 'top-down': Table,
 *   'bottom-up': Table, deopts: {deopts: Deopt[]}, functions: Functions, code: Listing}} Answers
 */

/**
 * @template {keyof Answers} View
 * @param {View} view
 * @param {string} query
 * @returns {Promise<Answers[View]>}
 */
export async function ask(view, query = location.hash.slice(1)) {
  const response = await fetch(`api/${view}?${query}`);
  if (!response.ok) throw new Error(`${response.status} ${await response.text()}`);
  return response.json();
}
