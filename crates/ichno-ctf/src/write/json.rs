//! CTF 2 metadata.

use serde_json::{Map, Value as Json, json};

use crate::model::*;

/// Fragments stand alone, so more event record classes can be appended to the text.
pub fn to_json(trace: &TraceClass) -> String {
    let environment = trace.environment.iter().map(|(key, value)| match value {
        EnvironmentValue::Integer(value) => (key.clone(), number(*value)),
        EnvironmentValue::Text(text) => (key.clone(), json!(text)),
    });
    let mut fragments = vec![
        json!({"type": "preamble", "version": 2, "uuid": trace.uuid.map(|uuid| *uuid.as_bytes())}),
        json!({
            "type": "trace-class",
            "namespace": trace.identity.namespace,
            "name": trace.identity.name,
            "uid": trace.identity.uid,
            "environment": environment.collect::<Map<_, _>>(),
            "packet-header-field-class": trace.packet_header.as_ref().map(field),
        }),
    ];
    fragments.extend(trace.clocks.iter().map(clock));
    fragments.extend(trace.streams.iter().map(|stream| {
        json!({
            "type": "data-stream-class",
            "id": stream.id,
            "default-clock-class-id": stream.clock.map(|clock| &trace.clocks[clock].id),
            "packet-context-field-class": stream.packet_context.as_ref().map(field),
            "event-record-header-field-class": stream.event_header.as_ref().map(field),
            "event-record-common-context-field-class": stream.common_context.as_ref().map(field),
        })
    }));
    fragments.extend(trace.events.iter().map(|event| {
        let level = event.log_level.map(|level| LOG_LEVELS[usize::from(level)]);
        let attributes = without_nulls(json!({"log-level": level, "emf-uri": event.emf_uri}));
        json!({
            "type": "event-record-class",
            "id": event.id,
            "data-stream-class-id": trace.streams[event.stream].id,
            "name": event.name,
            "attributes": (attributes != json!({})).then(|| json!({"babeltrace.org,2020": attributes})),
            "specific-context-field-class": event.specific_context.as_ref().map(field),
            "payload-field-class": event.payload.as_ref().map(field),
        })
    }));
    fragments.into_iter().map(|fragment| format!("\x1e{:#}\n", without_nulls(fragment))).collect()
}

fn without_nulls(mut object: Json) -> Json {
    if let Json::Object(properties) = &mut object {
        properties.retain(|_, value| !value.is_null());
    }
    object
}

fn clock(clock: &ClockClass) -> Json {
    let frequency = i128::from(clock.frequency);
    json!({
        "type": "clock-class",
        "id": clock.id,
        "namespace": clock.identity.namespace,
        "name": clock.identity.name,
        "uid": clock.identity.uid,
        "description": clock.description,
        "precision": clock.precision,
        "frequency": clock.frequency,
        "origin": clock.unix_epoch.then_some("unix-epoch"),
        "offset-from-origin": {
            "seconds": (clock.offset_seconds + clock.offset_cycles.div_euclid(frequency)) as i64,
            "cycles": clock.offset_cycles.rem_euclid(frequency),
        },
    })
}

fn field(class: &FieldClass) -> Json {
    let (kind, mut object) = match class {
        FieldClass::Integer(integer) => {
            let roles: Vec<_> = integer.roles.iter().map(|role| role.json_name()).collect();
            let object = json!({
                "preferred-display-base": Some(integer.display_base).filter(|&base| base != 10),
                "mappings": integer.mappings.as_ref().map(mappings),
                "roles": Some(roles).filter(|roles| !roles.is_empty()),
            });
            (if integer.signed { "signed-integer" } else { "unsigned-integer" }, object)
        }
        FieldClass::Boolean(_) => ("boolean", json!({})),
        FieldClass::BitArray { flags: None, .. } => ("bit-array", json!({})),
        FieldClass::BitArray { flags: Some(flags), .. } => {
            ("bit-map", json!({"flags": mappings(flags)}))
        }
        FieldClass::Float { .. } => ("floating-point-number", json!({})),
        FieldClass::String { encoding, .. } => {
            let name = Encoding::NAMES.iter().find(|(_, known)| known == encoding);
            ("string", json!({"encoding": name.map(|(name, _)| name)}))
        }
        FieldClass::Blob { is_uuid, .. } => {
            ("blob", json!({"roles": is_uuid.then_some(["metadata-stream-uuid"])}))
        }
        FieldClass::Structure { members, minimum_alignment } => {
            let member = |m: &Member| json!({"name": &*m.name, "field-class": field(&m.class)});
            let members: Vec<_> = members.iter().map(member).collect();
            (
                "structure",
                json!({"member-classes": members, "minimum-alignment": minimum_alignment}),
            )
        }
        FieldClass::Array { element, minimum_alignment, .. } => (
            "array",
            json!({"element-field-class": field(element), "minimum-alignment": minimum_alignment}),
        ),
        FieldClass::Optional { field: content, ranges, .. } => (
            "optional",
            json!({"field-class": field(content), "selector-field-ranges": ranges.as_deref().map(range_set)}),
        ),
        FieldClass::Variant { options, .. } => {
            let reachable = options.iter().filter(|option| !option.ranges.is_empty());
            let options = reachable.map(|VariantOption { member, ranges }| {
                let class = field(&member.class);
                json!({"name": &*member.name, "field-class": class, "selector-field-ranges": range_set(ranges)})
            });
            ("variant", json!({"options": options.collect::<Vec<_>>()}))
        }
    };
    let prefix = size_properties(class, &mut object);
    object["type"] = format!("{prefix}{kind}").into();
    without_nulls(object)
}

/// Adds the properties that give the field's size, and returns the start of its type's name.
fn size_properties(class: &FieldClass, object: &mut Json) -> &'static str {
    if let Some(bits) = class.fixed_length() {
        let big = bits.byte_order == ByteOrder::Big;
        object["length"] = bits.length.into();
        object["byte-order"] = if big { "big-endian" } else { "little-endian" }.into();
        object["alignment"] = bits.alignment.into();
        if bits.reversed {
            object["bit-order"] = if big { "first-to-last" } else { "last-to-first" }.into();
        }
        return "fixed-length-";
    }
    match class {
        FieldClass::Integer(_) => "variable-length-",
        FieldClass::String { length: None, .. } => "null-terminated-",
        FieldClass::String { length: Some(length), .. }
        | FieldClass::Blob { length, .. }
        | FieldClass::Array { length, .. } => match length {
            Length::Static(length) => {
                object["length"] = (*length).into();
                "static-length-"
            }
            Length::Dynamic(key) => {
                object["length-field-location"] = location(key);
                "dynamic-length-"
            }
        },
        _ => {
            object["selector-field-location"] = class.location().map(location).into();
            ""
        }
    }
}

fn location(location: &FieldLocation) -> Json {
    let (origin, up) = match location.origin {
        Origin::Scope(scope) => (Some(scope.json_name()), 0),
        Origin::Enclosing(up) => (None, up),
        Origin::Nearest => (None, 0),
    };
    let names = location.path.iter().map(|name| Some(&**name));
    let path: Vec<_> = std::iter::repeat_n(None, up).chain(names).collect();
    without_nulls(json!({"origin": origin, "path": path}))
}

fn mappings(mappings: &Mappings) -> Json {
    mappings
        .all()
        .iter()
        .map(|mapping| (mapping.label.to_string(), range_set(&mapping.ranges)))
        .collect()
}

fn range_set(ranges: &[Range]) -> Json {
    ranges.iter().map(|&(low, high)| json!([number(low), number(high)])).collect()
}

/// CTF 1.8 metadata can hold integers just past 64 bits, which `serde_json` cannot. Those become text.
fn number(value: i128) -> Json {
    serde_json::Number::from_i128(value).map_or_else(|| value.to_string().into(), Json::Number)
}
