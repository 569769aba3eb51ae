//! Turns descriptions of events into the classes of a trace.

use std::collections::{BTreeMap, HashSet};

use ichno_ctf::model::*;
use ichno_ring::class::{Description, FieldDescription, FieldType, Kind, Shape};

/// Returns the new class's id. Classes are numbered by first use, so that the usual ones have short ids.
#[cold]
pub(super) fn add(trace: &mut TraceClass, description: &Description) -> Option<u16> {
    let id = trace.events.len().try_into().ok()?;
    trace.events.push(event_class(id, description, trace.version)?);
    Some(id)
}

/// `None` for a description that CTF cannot hold.
pub(super) fn event_class(
    id: u16,
    description: &Description,
    version: Version,
) -> Option<EventRecordClass> {
    let mut members = Vec::<Member>::new();
    let mut names = HashSet::new();
    for (index, field) in description.fields.iter().enumerate() {
        let length = match field.field.shape {
            Shape::Scalar => None,
            Shape::Array(count) => Some(Length::Static(count.into())),
            Shape::Sequence => {
                Some(Length::Dynamic(FieldLocation::sibling(members.last()?.written_name())))
            }
        };
        // TSDL needs identifiers, and an underscore keeps them from being its keywords.
        let mut name = field.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        while name.is_empty() || names.contains(&name) {
            name = format!("{name}_{index}");
        }
        let class = field_class(field, length, version)?;
        members.push(Member { escaped: version == Version::Ctf1, ..Member::new(&name, class) });
        names.insert(name);
    }
    Some(EventRecordClass {
        id: id.into(),
        name: Some(description.name.clone()),
        log_level: Some(description.log_level.min(LOG_LEVELS.len() as u8 - 1)),
        emf_uri: description.emf_uri.clone(),
        payload: Some(FieldClass::structure(members)),
        ..EventRecordClass::default()
    })
}

fn field_class(
    description: &FieldDescription,
    length: Option<Length>,
    version: Version,
) -> Option<FieldClass> {
    let FieldType { kind, bytes, base, big_endian, .. } = description.field;
    let order = if big_endian { ByteOrder::Big } else { ByteOrder::Little };
    let bits = FixedLength::new(8 * u32::from(bytes), order, 8);
    let element = match (kind, bytes, &length) {
        (Kind::String, _, None) | (Kind::Character, 1, Some(_)) => {
            return Some(FieldClass::String { length, encoding: Encoding::Utf8 });
        }
        (Kind::Byte, 1, Some(_)) => {
            return Some(FieldClass::Blob { length: length?, is_uuid: false });
        }
        (Kind::Float, 4, _) => FieldClass::Float { bits, exponent_length: 8 },
        (Kind::Float, 8, _) => FieldClass::Float { bits, exponent_length: 11 },
        (Kind::Boolean, 1, _) if version == Version::Ctf2 => FieldClass::Boolean(bits),
        (Kind::Unsigned | Kind::Signed | Kind::Boolean, 1..=8, _)
            if [2, 8, 10, 16].contains(&base) =>
        {
            let class = IntegerClass::new(Some(bits), kind == Kind::Signed);
            FieldClass::Integer(IntegerClass {
                display_base: base,
                mappings: mappings(description),
                ..class
            })
        }
        _ => return None,
    };
    Some(match length {
        Some(length) => FieldClass::Array {
            element: element.into(),
            length,
            minimum_alignment: 1,
            cast_from: None,
        },
        None => element,
    })
}

fn mappings(description: &FieldDescription) -> Option<Mappings> {
    let signed = description.field.kind == Kind::Signed;
    let widen = |bound: u64| if signed { i128::from(bound as i64) } else { i128::from(bound) };
    let mut all = Vec::<Mapping>::new();
    let mut positions = BTreeMap::new();
    for (label, low, high) in
        description.labels.iter().filter(|(_, low, high)| widen(*low) <= widen(*high))
    {
        let position = *positions.entry(label).or_insert(all.len());
        if position == all.len() {
            all.push(Mapping { label: label.as_str().into(), ranges: Vec::new() });
        }
        all[position].ranges.push((widen(*low), widen(*high)));
    }
    (!all.is_empty()).then(|| Mappings::new(all))
}
