// Reads the exports `out.*` with other people's readers, from the folder in the first argument, and
// prints for each its total and the samples whose stack has the function in the second argument.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { gunzipSync } from 'node:zlib';

const [packages, subject] = process.argv.slice(2);
const require = createRequire(`${packages}/`);
const json = (path) => JSON.parse(readFileSync(path));
const byId = (rows) => new Map(rows.map((row) => [Number(row.id), row]));
const sum = (values) => values.reduce((total, value) => total + Number(value), 0);

function pprof() {
  const profile = require('pprof-format').Profile.decode(gunzipSync(readFileSync('out.pprof')));
  const text = (index) => profile.stringTable.strings[index];
  const [locations, functions] = [byId(profile.location), byId(profile.function)];
  const names = (id) => locations.get(Number(id)).line.map((line) => text(functions.get(Number(line.functionId)).name));
  const through = profile.sample.filter((sample) => sample.locationId.some((id) => names(id).includes(subject)));
  return {
    samples: sum(profile.sample.map((sample) => sample.value[0])),
    through: sum(through.map((sample) => sample.value[0])),
    nanoseconds: sum(profile.sample.map((sample) => sample.value[1])),
    deepestInlining: Math.max(...profile.location.map((location) => location.line.length)),
    buildIds: profile.mapping.map((mapping) => text(mapping.buildId)),
    labels: profile.sample[0].label.map((label) => text(label.key)),
  };
}

async function cpuprofile() {
  const { CPUProfileDataModel } = await import(`${packages}/@paulirish/trace_engine/models/cpu_profile/CPUProfileDataModel.js`);
  const model = new CPUProfileDataModel(json('out.cpuprofile'));
  const passes = (node) => Boolean(node) && (node.functionName === subject || passes(node.parent));
  return {
    samples: model.totalHitCount,
    through: model.samples.filter((id) => passes(model.nodeById(id))).length,
    nanoseconds: model.total * 1e6,
  };
}

// speedscope's importer runs only in a browser, so its own schema judges the file.
function speedscope() {
  const [file, Ajv] = [json('out.speedscope.json'), require('ajv')];
  const validate = new Ajv({ strict: false }).compile(json(`${packages}/speedscope/dist/release/file-format-schema.json`));
  if (!validate(file)) throw new Error(JSON.stringify(validate.errors));
  const stacks = file.profiles.flatMap((profile) => profile.samples);
  return {
    samples: stacks.length,
    through: stacks.filter((stack) => stack.some((frame) => file.shared.frames[frame].name === subject)).length,
    nanoseconds: sum(file.profiles.flatMap((profile) => profile.weights)),
  };
}

function firefox() {
  const env = { ...process.env, PROFILER_CLI_SESSION_DIR: `${process.cwd()}/sessions` };
  const run = (...words) => execFileSync(process.execPath, [`${packages}/.bin/profiler-cli`, ...words], { env });
  run('load', 'out.firefox.json');
  try {
    const threads = json('out.firefox.json').threads.map((_, index) => {
      run('thread', 'select', `t-${index}`);
      return JSON.parse(run('thread', 'samples', '--json'));
    });
    const functions = threads.flatMap((thread) => thread.topFunctionsBySelf.concat(thread.topFunctionsByTotal));
    return {
      samples: sum(threads.map((thread) => thread.categoryBreakdown.totalSamples)),
      functions: functions.map((row) => row.name),
      categories: threads.flatMap((thread) => thread.categoryBreakdown.categories.map((category) => category.name)),
    };
  } finally {
    run('stop');
  }
}

console.log(JSON.stringify({ pprof: pprof(), cpuprofile: await cpuprofile(), speedscope: speedscope(), firefox: firefox() }));
