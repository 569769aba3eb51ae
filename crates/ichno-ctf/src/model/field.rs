//! Field classes (CTF 2, "Field classes").

use super::{Mappings, Name, Range, Scope};

#[derive(Clone, Debug, PartialEq)]
pub enum FieldClass {
    Integer(IntegerClass),
    Boolean(FixedLength),
    /// A bit map where it has flags.
    BitArray {
        bits: FixedLength,
        flags: Option<Mappings>,
    },
    Float {
        bits: FixedLength,
        exponent_length: u32,
    },
    /// Null-terminated where it has no length, which counts bytes.
    String {
        length: Option<Length>,
        encoding: Encoding,
    },
    /// `is_uuid` is the role `metadata-stream-uuid`.
    Blob {
        length: Length,
        is_uuid: bool,
    },
    Structure {
        members: Vec<Member>,
        minimum_alignment: u64,
    },
    Array {
        element: Box<FieldClass>,
        length: Length,
        minimum_alignment: u64,
        /// Where the user has cast the array: the bits in each of the units that `length` counts.
        cast_from: Option<u32>,
    },
    /// `ranges` is `None` where the selector is a boolean.
    Optional {
        field: Box<FieldClass>,
        selector: FieldLocation,
        ranges: Option<Vec<Range>>,
    },
    Variant {
        options: Vec<VariantOption>,
        selector: FieldLocation,
    },
}

impl FieldClass {
    pub fn structure(members: Vec<Member>) -> Self {
        Self::Structure { members, minimum_alignment: 1 }
    }

    /// A structure's members; nothing for any other class.
    pub fn members(&self) -> &[Member] {
        match self {
            Self::Structure { members, .. } => members,
            _ => &[],
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer(_)) || self.fixed_length().is_some()
    }

    pub fn fixed_length(&self) -> Option<&FixedLength> {
        match self {
            Self::Integer(integer) => integer.bits.as_ref(),
            Self::Boolean(bits) | Self::BitArray { bits, .. } | Self::Float { bits, .. } => {
                Some(bits)
            }
            _ => None,
        }
    }

    /// In bits.
    pub fn alignment(&self) -> u64 {
        match self {
            Self::Structure { members, minimum_alignment } => {
                members.iter().map(|m| m.class.alignment()).fold(*minimum_alignment, u64::max)
            }
            Self::Array { element, minimum_alignment, .. } => {
                element.alignment().max(*minimum_alignment)
            }
            Self::Optional { .. } | Self::Variant { .. } => 1,
            _ => self.fixed_length().map_or(8, |bits| bits.alignment),
        }
    }

    /// The field that gives this one's length or selects its content.
    pub fn location(&self) -> Option<&FieldLocation> {
        match self {
            Self::String { length: Some(Length::Dynamic(location)), .. }
            | Self::Blob { length: Length::Dynamic(location), .. }
            | Self::Array { length: Length::Dynamic(location), .. }
            | Self::Optional { selector: location, .. }
            | Self::Variant { selector: location, .. } => Some(location),
            _ => None,
        }
    }

    pub(crate) fn location_mut(&mut self) -> Option<&mut FieldLocation> {
        match self {
            Self::String { length: Some(Length::Dynamic(location)), .. }
            | Self::Blob { length: Length::Dynamic(location), .. }
            | Self::Array { length: Length::Dynamic(location), .. }
            | Self::Optional { selector: location, .. }
            | Self::Variant { selector: location, .. } => Some(location),
            _ => None,
        }
    }

    /// Calls `visit` on this class and on every class inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::Structure { members, .. } => {
                for m in members.iter() {
                    m.class.walk(visit);
                }
            }
            Self::Variant { options, .. } => {
                for o in options.iter() {
                    o.member.class.walk(visit);
                }
            }
            Self::Array { element: inner, .. } | Self::Optional { field: inner, .. } => {
                inner.walk(visit);
            }
            _ => {}
        }
    }

    pub(crate) fn children_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Structure { members, .. } => members.iter_mut().map(|m| &mut m.class).collect(),
            Self::Variant { options, .. } => {
                options.iter_mut().map(|option| &mut option.member.class).collect()
            }
            Self::Array { element: inner, .. } | Self::Optional { field: inner, .. } => vec![inner],
            _ => Vec::new(),
        }
    }

    /// The same bytes as an array of `element`, which is given their byte order. `None` unless they
    /// are whole bytes with nothing between them.
    pub fn cast(&self, order: ByteOrder, element: impl Fn(ByteOrder) -> Self) -> Option<Self> {
        let (length, unit, order) = match self {
            Self::Blob { length, .. } | Self::String { length: Some(length), .. } => {
                (length, 8, order)
            }
            // The length still counts the units from before the first cast.
            Self::Array { element: old, length, cast_from: Some(unit), .. } => {
                (length, *unit, old.fixed_length()?.byte_order)
            }
            Self::Array { element: old, length, .. } if matches!(**old, Self::Integer(_)) => {
                let is_packed = |b: &&FixedLength| {
                    b.length.is_multiple_of(8)
                        && b.length <= 64
                        && u64::from(b.length).is_multiple_of(b.alignment)
                };
                let bits =
                    old.fixed_length().filter(is_packed).filter(|_| self.alignment() >= 8)?;
                (length, bits.length, bits.byte_order)
            }
            _ => return None,
        };
        let element = element(order).into();
        let length = length.clone();
        Some(Self::Array {
            element,
            length,
            minimum_alignment: self.alignment(),
            cast_from: Some(unit),
        })
    }

    /// Whether a value of this class fits the 64-bit integer that has its signedness.
    #[inline]
    pub fn fits_word(&self, number: i128) -> bool {
        if self.is_signed() { i64::try_from(number).is_ok() } else { u64::try_from(number).is_ok() }
    }

    pub fn is_signed(&self) -> bool {
        matches!(self, Self::Integer(IntegerClass { signed: true, .. }))
    }

    /// An enumeration's labels, or a bit map's flags.
    pub fn mappings(&self) -> Option<&Mappings> {
        match self {
            Self::Integer(IntegerClass { mappings, .. })
            | Self::BitArray { flags: mappings, .. } => mappings.as_ref(),
            _ => None,
        }
    }

    /// Whether this is bookkeeping of the format, rather than data.
    pub fn has_role(&self) -> bool {
        matches!(self, Self::Integer(integer) if !integer.roles.is_empty())
    }

    /// The last integer in this class that has `role`.
    pub fn find_role(&self, role: Role) -> Option<&IntegerClass> {
        let mut found = None;
        self.walk(&mut |class| match class {
            Self::Integer(integer) if integer.roles.contains(&role) => found = Some(integer),
            _ => {}
        });
        found
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    Little,
    Big,
}

/// The layout of a fixed-length bit array, which every fixed-length number is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedLength {
    pub length: u32,
    pub byte_order: ByteOrder,
    /// The bit order is the opposite of what the byte order implies.
    pub reversed: bool,
    pub alignment: u64,
}

impl FixedLength {
    pub fn new(length: u32, byte_order: ByteOrder, alignment: u64) -> Self {
        Self { length, byte_order, reversed: false, alignment }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct IntegerClass {
    /// `None` for a variable-length (LEB128) integer.
    pub bits: Option<FixedLength>,
    pub signed: bool,
    /// 2, 8, 10 or 16.
    pub display_base: u8,
    /// Present in an enumeration.
    pub mappings: Option<Mappings>,
    pub roles: Vec<Role>,
    /// The clock that TSDL's `map` attribute names.
    pub mapped_clock: Option<Name>,
}

impl IntegerClass {
    pub fn new(bits: Option<FixedLength>, signed: bool) -> Self {
        let roles = Vec::new();
        Self { bits, signed, display_base: 10, mappings: None, roles, mapped_clock: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Magic,
    DataStreamClassId,
    DataStreamId,
    TotalLength,
    ContentLength,
    Timestamp,
    EndTimestamp,
    DiscardedEvents,
    SequenceNumber,
    EventRecordClassId,
}

impl Role {
    pub const ALL: [Self; 10] = [
        Self::Magic,
        Self::DataStreamClassId,
        Self::DataStreamId,
        Self::TotalLength,
        Self::ContentLength,
        Self::Timestamp,
        Self::EndTimestamp,
        Self::DiscardedEvents,
        Self::SequenceNumber,
        Self::EventRecordClassId,
    ];

    pub fn json_name(self) -> &'static str {
        match self {
            Self::Magic => "packet-magic-number",
            Self::DataStreamClassId => "data-stream-class-id",
            Self::DataStreamId => "data-stream-id",
            Self::TotalLength => "packet-total-length",
            Self::ContentLength => "packet-content-length",
            Self::Timestamp => "default-clock-timestamp",
            Self::EndTimestamp => "packet-end-default-clock-timestamp",
            Self::DiscardedEvents => "discarded-event-record-counter-snapshot",
            Self::SequenceNumber => "packet-sequence-number",
            Self::EventRecordClassId => "event-record-class-id",
        }
    }

    /// The member name that gives this role in TSDL; `None` where `scope` cannot have the role.
    pub fn tsdl_name(self, scope: Scope) -> Option<&'static str> {
        Some(match (scope, self) {
            (Scope::PacketHeader, Self::Magic) => "magic",
            (Scope::PacketHeader, Self::DataStreamClassId) => "stream_id",
            (Scope::PacketHeader, Self::DataStreamId) => "stream_instance_id",
            (Scope::PacketContext, Self::TotalLength) => "packet_size",
            (Scope::PacketContext, Self::ContentLength) => "content_size",
            (Scope::PacketContext, Self::Timestamp) => "timestamp_begin",
            (Scope::PacketContext, Self::EndTimestamp) => "timestamp_end",
            (Scope::PacketContext, Self::DiscardedEvents) => "events_discarded",
            (Scope::PacketContext, Self::SequenceNumber) => "packet_seq_num",
            (Scope::EventHeader, Self::Timestamp) => "timestamp",
            (Scope::EventHeader, Self::EventRecordClassId) => "id",
            _ => return None,
        })
    }

    pub fn reads_clock(self) -> bool {
        matches!(self, Self::Timestamp | Self::EndTimestamp)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    Utf16(ByteOrder),
    Utf32(ByteOrder),
}

impl Encoding {
    pub const NAMES: [(&str, Self); 5] = [
        ("utf-8", Self::Utf8),
        ("utf-16le", Self::Utf16(ByteOrder::Little)),
        ("utf-16be", Self::Utf16(ByteOrder::Big)),
        ("utf-32le", Self::Utf32(ByteOrder::Little)),
        ("utf-32be", Self::Utf32(ByteOrder::Big)),
    ];

    /// Bytes in a code unit.
    pub fn unit(self) -> usize {
        match self {
            Self::Utf8 => 1,
            Self::Utf16(_) => 2,
            Self::Utf32(_) => 4,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Length {
    Static(u64),
    Dynamic(FieldLocation),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: Name,
    /// TSDL wrote the name with one more leading underscore (CTF 1.8, 4.2.1).
    pub escaped: bool,
    pub class: FieldClass,
}

impl Member {
    pub fn new(name: &str, class: FieldClass) -> Self {
        Self { name: name.into(), escaped: false, class }
    }

    /// The name as the metadata spells it.
    pub fn written_name(&self) -> Name {
        if self.escaped { format!("_{}", self.name).into() } else { self.name.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct VariantOption {
    /// The name is empty where CTF 2 gives none.
    pub member: Member,
    pub ranges: Vec<Range>,
}

/// Names an earlier field. After parsing, every origin is a scope.
#[derive(Clone, Debug)]
pub struct FieldLocation {
    pub origin: Origin,
    /// Structure member names; arrays, optionals and variants on the way have no element here.
    pub path: Vec<Name>,
    /// Offset in the metadata text, for errors.
    pub(crate) at: usize,
}

impl FieldLocation {
    /// An earlier member of the same structure, for metadata that is to be written.
    pub fn sibling(name: Name) -> Self {
        Self { origin: Origin::Enclosing(0), path: vec![name], at: 0 }
    }

    pub fn new(scope: Scope, path: Vec<Name>) -> Self {
        Self { origin: Origin::Scope(scope), path, at: 0 }
    }
}

impl PartialEq for FieldLocation {
    fn eq(&self, other: &Self) -> bool {
        (self.origin, &self.path) == (other.origin, &other.path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Scope(Scope),
    /// The structure this many levels above the one that holds the dependent field.
    Enclosing(usize),
    /// The nearest structure or earlier scope that has the path's first name (CTF 1.8, 7.3.2).
    Nearest,
}
