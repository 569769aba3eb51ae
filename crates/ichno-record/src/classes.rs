//! Turns the programs' descriptions into event record classes, and checks payloads against them.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use ichno_ctf::model::*;
use ichno_ring::Session;
use ichno_ring::class::{Description, FieldDescription, FieldType, Kind, Shape};

/// A class in the trace, which numbers them by first use so that the usual ones have short ids.
pub(crate) struct Class {
    pub id: u16,
    /// A payload is each of these parts, and then this many bytes.
    parts: Vec<Part>,
    rest: usize,
}

struct Part {
    fixed: usize,
    /// A count's type, which ends the fixed bytes, and the size of an element; `None` for a string.
    sequence: Option<(FieldType, usize)>,
}

impl Class {
    #[inline(always)]
    pub fn accepts(&self, payload: &[u8]) -> bool {
        let rest = self.parts.iter().try_fold(payload, |payload, part| {
            let (fixed, rest) = payload.split_at_checked(part.fixed)?;
            let Some((count, size)) = part.sequence else {
                return rest.get(memchr::memchr(0, rest)? + 1..);
            };
            let bytes = fixed[fixed.len() - usize::from(count.bytes)..].iter();
            let append = |count: u64, byte: &u8| count << 8 | u64::from(*byte);
            let count =
                if count.big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) };
            rest.get(usize::try_from(count).ok()?.checked_mul(size)?..)
        });
        rest.is_some_and(|rest| rest.len() == self.rest)
    }
}

pub(crate) struct Classes {
    pub trace: TraceClass,
    /// By the ring's class: not looked at yet, or invalid, or known.
    known: Vec<Option<Option<Class>>>,
}

impl Classes {
    pub fn new(trace: TraceClass) -> Self {
        Self { trace, known: (0..=u16::MAX).map(|_| None).collect() }
    }

    #[inline(always)]
    pub fn get(&mut self, session: &Session, class: u16) -> Option<&Class> {
        let trace = &mut self.trace;
        self.known[usize::from(class)]
            .get_or_insert_with(|| add(trace, description(session, class)?))
            .as_ref()
    }
}

pub(crate) fn description(session: &Session, class: u16) -> Option<Description> {
    Description::parse(
        &session.description(class)?.iter().map(|byte| byte.load(Relaxed)).collect::<Vec<_>>(),
    )
}

#[cold]
pub(crate) fn add(trace: &mut TraceClass, description: Description) -> Option<Class> {
    let Description { name, log_level, emf_uri, fields } = description;
    let mut class = Class { id: trace.events.len().try_into().ok()?, parts: Vec::new(), rest: 0 };
    let (mut members, mut names) = (Vec::<Member>::new(), HashSet::new());
    for (index, description) in fields.iter().enumerate() {
        let FieldType { kind, shape, bytes, .. } = description.field;
        let (size, fixed) = (usize::from(bytes), &mut class.rest);
        let length = match shape {
            Shape::Scalar if kind == Kind::String => {
                class.parts.push(Part { fixed: std::mem::take(fixed), sequence: None });
                None
            }
            Shape::Scalar => {
                *fixed += size;
                None
            }
            Shape::Array(count) => {
                *fixed = fixed.checked_add(size.checked_mul(count as usize)?)?;
                Some(Length::Static(count.into()))
            }
            Shape::Sequence => {
                let count = fields[..index].last()?.field;
                (count.kind == Kind::Unsigned && count.shape == Shape::Scalar).then_some(())?;
                class
                    .parts
                    .push(Part { fixed: std::mem::take(fixed), sequence: Some((count, size)) });
                Some(Length::Dynamic(FieldLocation::sibling(members.last()?.written_name())))
            }
        };
        // TSDL needs identifiers, and an underscore keeps them from being its keywords.
        let mut name = description.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if name.is_empty() || names.contains(&name) {
            name = format!("{name}_{index}");
        }
        let field = field_class(description, length, trace.version)?;
        members
            .push(Member { escaped: trace.version == Version::Ctf1, ..Member::new(&name, field) });
        names.insert(name).then_some(())?;
    }
    trace.events.push(EventRecordClass {
        id: class.id.into(),
        name: Some(name),
        log_level: Some(log_level.min(LOG_LEVELS.len() as u8 - 1)),
        emf_uri,
        payload: Some(FieldClass::structure(members)),
        ..EventRecordClass::default()
    });
    Some(class)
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
    let (mut all, mut positions) = (Vec::<Mapping>::new(), BTreeMap::new());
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
