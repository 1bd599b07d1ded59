//! OpenTelemetry's profiles. The message is also the body of a request to export them.

use indexmap::IndexMap;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use super::aggregate::{self, Locations};
use crate::profile::{Id, Kind, Position, Profile, Sample, Stack, Table, Thread};

/// The tables that all resources share. Row 0 of each stands for nothing.
#[derive(Default)]
struct Dictionary {
    strings: Table<String>,
    attributes: Table<(&'static str, Result<String, i64>)>,
    stacks: Table<Id<Stack>>,
}

impl Dictionary {
    fn string(&mut self, text: &str) -> i32 {
        if text.is_empty() { 0 } else { self.strings.intern(text.into()).index() as i32 + 1 }
    }

    fn text(&mut self, key: &'static str, text: String) -> i32 {
        self.attributes.intern((key, Ok(text))).index() as i32 + 1
    }

    /// The profile of `samples`, which are of one event and in time order.
    fn profile(&mut self, profile: &Profile, samples: &[&Sample]) -> otlp::Profile {
        let (name, unit) = aggregate::value_type(&profile.events[samples[0].event]);
        let value_type = Some(otlp::ValueType {
            type_strindex: self.string(&name),
            unit_strindex: self.string(unit),
        });
        let wall_time = |sample: &&Sample| profile.wall_time(sample.time).cast_unsigned();
        let (first, last) = samples
            .iter()
            .map(wall_time)
            .fold((u64::MAX, 0), |(first, last), time| (first.min(time), last.max(time)));
        let describe = |((stack, thread), samples): ((Id<Stack>, Id<Thread>), Vec<&Sample>)| {
            let thread = &profile.threads[thread];
            let id =
                self.attributes.intern(("thread.id", Err(thread.tid.into()))).index() as i32 + 1;
            otlp::Sample {
                stack_index: self.stacks.intern(stack).index() as i32 + 1,
                attribute_indices: vec![self.text("thread.name", thread.name.clone()), id],
                link_index: 0,
                values: samples.iter().map(|sample| sample.weight.cast_signed()).collect(),
                timestamps_unix_nano: samples.iter().map(wall_time).collect(),
            }
        };
        otlp::Profile {
            sample_type: value_type,
            samples: aggregate::group(samples).into_iter().map(describe).collect(),
            time_unix_nano: first,
            duration_nano: (last - first).saturating_add(1),
            period_type: value_type,
            period: (samples[0].weight / profile.count(samples[0]).max(1)).cast_signed(),
            ..Default::default()
        }
    }

    fn finish(mut self, profile: &Profile) -> otlp::ProfilesDictionary {
        fn after_nothing<T: Default>(rows: impl IntoIterator<Item = T>) -> Vec<T> {
            std::iter::once(T::default()).chain(rows).collect()
        }
        let mut locations = Locations::default();
        let stack_table = after_nothing(self.stacks.iter().map(|(_, &stack)| otlp::Stack {
            location_indices: locations.of(profile, stack).map(|index| index as i32).collect(),
        }));
        let line = |(function, Position { line, column })| otlp::Line {
            function_index: function as i32,
            line: line.into(),
            column: column.into(),
        };
        let location_table = after_nothing(locations.list(profile).into_iter().map(|location| {
            let frame_type = match profile.functions[location.function].kind {
                Kind::Native => "native",
                Kind::Kernel => "kernel",
                _ => "v8js",
            };
            otlp::Location {
                mapping_index: location.mapping.0 as i32,
                address: location.mapping.1,
                lines: location.lines.into_iter().map(line).collect(),
                attribute_indices: vec![self.text("profile.frame.type", frame_type.into())],
            }
        }));
        let function_table = after_nothing(locations.functions.iter().map(|(_, &function)| {
            let function = &profile.functions[function];
            otlp::Function {
                name_strindex: self.string(&aggregate::name(function)),
                system_name_strindex: 0,
                filename_strindex: self.string(function.file.as_deref().unwrap_or_default()),
                start_line: function.position.map_or(0, |at| at.line.into()),
            }
        }));
        let mapping_table = after_nothing(locations.libraries.iter().map(|(_, &library)| {
            let library = &profile.libraries[library];
            otlp::Mapping {
                memory_limit: 1 << 47,
                filename_strindex: self.string(&library.path),
                attribute_indices: vec![
                    self.text("process.executable.build_id.gnu", hex::encode(&library.build_id)),
                ],
                ..Default::default()
            }
        }));
        let attributes = std::mem::take(&mut self.attributes);
        let attribute_table =
            after_nothing(attributes.iter().map(|(_, (key, value))| otlp::KeyValueAndUnit {
                key_strindex: self.string(key),
                value: Some(AnyValue {
                    value: Some(value.clone().map_or_else(Value::IntValue, Value::StringValue)),
                }),
                unit_strindex: 0,
            }));
        otlp::ProfilesDictionary {
            mapping_table,
            location_table,
            function_table,
            link_table: vec![otlp::Link { trace_id: vec![0; 16], span_id: vec![0; 8] }],
            string_table: after_nothing(self.strings.iter().map(|(_, text)| text.clone())),
            attribute_table,
            stack_table,
        }
    }
}

/// The process of `thread`, under the names of OpenTelemetry's conventions.
fn resource(thread: &Thread, host: Option<&str>) -> Resource {
    let labels = thread.labels.as_deref();
    let runtime =
        labels.map(|labels| labels.runtime.split_once(' ').unwrap_or((&labels.runtime, "")));
    let texts = [
        ("service.name", Some(labels.map_or("unknown_service", |labels| &labels.service))),
        ("systemd.unit", labels.and_then(|labels| labels.unit.as_deref())),
        ("container.id", labels.and_then(|labels| labels.container.as_deref())),
        ("process.runtime.name", runtime.map(|runtime| runtime.0)),
        ("process.runtime.version", runtime.map(|runtime| runtime.1)),
        ("host.name", host),
    ];
    let values =
        texts.into_iter().filter_map(|(key, text)| Some((key, Value::StringValue(text?.into()))));
    let attribute = |(key, value): (&str, Value)| KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
        key_strindex: 0,
    };
    let attributes = values
        .chain([("process.pid", Value::IntValue(thread.pid.into()))])
        .map(attribute)
        .collect();
    Resource { attributes, ..Default::default() }
}

/// One resource for each process, on `host` if that is known, with one profile for each event.
pub fn encode(profile: &Profile, host: Option<&str>) -> Vec<u8> {
    let mut processes = IndexMap::<_, IndexMap<_, Vec<&Sample>>>::new();
    for sample in &profile.samples {
        let thread = &profile.threads[sample.thread];
        let events =
            processes.entry((thread.pid, thread.process_start, &thread.labels)).or_default();
        events.entry(sample.event).or_default().push(sample);
    }
    let mut dictionary = Dictionary::default();
    let scope = InstrumentationScope {
        name: "v8tap".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let describe = |events: IndexMap<_, Vec<&Sample>>| otlp::ResourceProfiles {
        resource: Some(resource(&profile.threads[events[0][0].thread], host)),
        scope_profiles: vec![otlp::ScopeProfiles {
            scope: Some(scope.clone()),
            profiles: events.values().map(|samples| dictionary.profile(profile, samples)).collect(),
            schema_url: String::new(),
        }],
        schema_url: String::new(),
    };
    let resource_profiles = processes.into_values().map(describe).collect();
    otlp::ProfilesData { resource_profiles, dictionary: Some(dictionary.finish(profile)) }
        .encode_to_vec()
}
