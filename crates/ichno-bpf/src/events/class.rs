//! One kind of event: what its program captures, and the CTF fields that are made of that.
//!
//! ```text
//! record = Head │ a cell for each capture │ room for each text
//! ```

use ichno_capture::LocationExpression;
use ichno_ctf::model::*;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::ids::Ids;
use super::layouts::Reading;

/// A record's size must be a constant, so there are two: a text has little room unless it is long.
pub const TEXT_ROOMS: [usize; 2] = [128, 4096];
pub const COMM_BYTES: usize = 16;
/// The most words from which one field is computed.
const INPUTS: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
pub struct Head {
    pub time: u64,
    /// As [`Ids::own`] takes them.
    pub tid: u64,
    pub pid: u64,
    pub class: u16,
    pub cpu: u16,
    /// The low bits of how many of this CPU's events have found the ring full.
    pub drops: u32,
}

#[derive(Clone)]
pub enum Capture {
    Word(LocationExpression),
    /// The ids of the task at this address.
    Thread(LocationExpression),
    /// A multiple of 8 of them.
    Bytes(LocationExpression, usize),
    /// Of the program's own memory.
    UserBytes(LocationExpression, usize),
    /// Its cell has the result of reading it, which is negative if that failed.
    Text {
        address: LocationExpression,
        is_user: bool,
    },
}

impl Capture {
    pub fn cell_bytes(&self) -> usize {
        match self {
            Self::Bytes(_, bytes) | Self::UserBytes(_, bytes) => bytes.next_multiple_of(8),
            _ => 8,
        }
    }
}

/// An integer's size and how it is shown.
#[derive(Clone, Copy)]
pub struct Integer {
    pub bytes: u8,
    pub is_signed: bool,
    pub is_hex: bool,
}

pub const U8: Integer = Integer { bytes: 1, is_signed: false, is_hex: false };
pub const U32: Integer = Integer { bytes: 4, ..U8 };
pub const U64: Integer = Integer { bytes: 8, ..U8 };
pub const I32: Integer = Integer { is_signed: true, ..U32 };
pub const I64: Integer = Integer { is_signed: true, ..U64 };
pub const POINTER: Integer = Integer { is_hex: true, ..U64 };

impl Integer {
    pub fn class(self) -> IntegerClass {
        let bits = FixedLength::new(8 * u32::from(self.bytes), ByteOrder::Little, 8);
        let display_base = if self.is_hex { 16 } else { 10 };
        IntegerClass { display_base, ..IntegerClass::new(Some(bits), self.is_signed) }
    }

    pub fn member(self, name: &str) -> Member {
        Member::new(name, FieldClass::Integer(self.class()))
    }
}

/// An enumeration of one byte, whose labels count from 0.
pub fn labelled(name: &str, labels: &[&str]) -> Member {
    let mapping = |(label, value): (&&str, i128)| Mapping {
        label: (*label).into(),
        ranges: vec![(value, value)],
    };
    let mappings = Some(Mappings::new(labels.iter().zip(0..).map(mapping).collect()));
    Member::new(name, FieldClass::Integer(IntegerClass { mappings, ..U8.class() }))
}

/// A string that ends at its terminator, or has so many bytes.
pub fn text(name: &str, bytes: Option<usize>) -> Member {
    let length = bytes.map(|bytes| Length::Static(bytes as u64));
    Member::new(name, FieldClass::String { length, encoding: Encoding::Utf8 })
}

/// Writes some fields, given the cells from the first that it has asked for.
pub type Custom = fn(&[u8], &mut Ids, &mut Vec<u8>);

/// How a field's bytes are made. `at` is where its first cell is.
#[derive(Clone, Copy)]
pub enum Encoder {
    Number { at: usize, bytes: u8 },
    Computed { at: usize, bytes: u8, compute: fn(&[u64]) -> u64 },
    Id { at: usize },
    Comm { at: usize },
    Text { index: usize },
    Custom { at: usize, write: Custom },
}

/// The fields of an event class. Each begins at a whole byte.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Description {
    pub name: String,
    /// What ichno adds to lttng-modules' fields.
    pub context: Vec<Member>,
    pub payload: Vec<Member>,
}

#[derive(Clone, Default)]
pub struct Class {
    pub description: Description,
    pub captures: Vec<Capture>,
    pub encoders: Vec<Encoder>,
    /// Of all cells.
    pub cell_bytes: usize,
    pub texts: usize,
}

#[inline(always)]
pub fn word(cells: &[u8], at: usize) -> u64 {
    u64::from_ne_bytes(cells[at..at + 8].as_chunks().0[0])
}

impl Class {
    pub fn new(name: &str) -> Self {
        let description = Description { name: name.to_owned(), ..Description::default() };
        Self { description, ..Self::default() }
    }

    /// Returns where its cell is.
    pub fn capture(&mut self, capture: Capture) -> usize {
        let at = self.cell_bytes;
        self.cell_bytes += capture.cell_bytes();
        self.texts += usize::from(matches!(capture, Capture::Text { .. }));
        self.captures.push(capture);
        at
    }

    pub fn field(&mut self, member: Member, encoder: Encoder) -> &mut Self {
        self.description.payload.push(member);
        self.encoders.push(encoder);
        self
    }

    fn captured(
        &mut self,
        member: Member,
        capture: Option<Capture>,
        encoder: impl FnOnce(usize) -> Encoder,
    ) -> &mut Self {
        let Some(capture) = capture else { return self };
        let at = self.capture(capture);
        self.field(member, encoder(at))
    }

    /// The fields so far are the context, and the payload begins.
    pub fn end_context(&mut self) -> &mut Self {
        self.description.context = std::mem::take(&mut self.description.payload);
        self
    }

    pub fn number(&mut self, name: &str, integer: Integer, value: Reading) -> &mut Self {
        let bytes = integer.bytes;
        self.captured(integer.member(name), value.map(Capture::Word), |at| Encoder::Number {
            at,
            bytes,
        })
    }

    pub fn label(&mut self, name: &str, labels: &[&str], value: Reading) -> &mut Self {
        self.captured(labelled(name, labels), value.map(Capture::Word), |at| Encoder::Number {
            at,
            bytes: 1,
        })
    }

    /// `compute` gets the words of `inputs`.
    pub fn computed<const N: usize>(
        &mut self,
        name: &str,
        integer: Integer,
        inputs: [Reading; N],
        compute: fn(&[u64]) -> u64,
    ) -> &mut Self {
        const { assert!(N <= INPUTS) };
        let Some(inputs) = inputs.into_iter().collect::<Option<Vec<_>>>() else { return self };
        let at = self.cell_bytes;
        for input in inputs {
            self.capture(Capture::Word(input));
        }
        self.field(integer.member(name), Encoder::Computed { at, bytes: integer.bytes, compute })
    }

    pub fn thread(&mut self, name: &str, task: &Reading) -> &mut Self {
        self.captured(I32.member(name), task.clone().map(Capture::Thread), |at| Encoder::Id { at })
    }

    /// For an id that the machine gives, and that an earlier field or event has told of.
    pub fn id(&mut self, name: &str, id: Reading) -> &mut Self {
        let id = id.map(|id| Capture::Word(id.bits(0, 32, false)));
        self.captured(I32.member(name), id, |at| Encoder::Id { at })
    }

    pub fn comm(&mut self, name: &str, address: Reading) -> &mut Self {
        let capture = address.map(|address| Capture::Bytes(address, COMM_BYTES));
        self.captured(text(name, Some(COMM_BYTES)), capture, |at| Encoder::Comm { at })
    }

    pub fn text(&mut self, name: &str, address: Reading) -> &mut Self {
        let index = self.texts;
        let capture = address.map(|address| Capture::Text { address, is_user: false });
        self.captured(text(name, None), capture, |_| Encoder::Text { index })
    }

    pub fn custom(
        &mut self,
        members: Vec<Member>,
        captures: Option<Vec<Capture>>,
        write: Custom,
    ) -> &mut Self {
        let Some(captures) = captures else { return self };
        self.encoders.push(Encoder::Custom { at: self.cell_bytes, write });
        self.description.payload.extend(members);
        for capture in captures {
            self.capture(capture);
        }
        self
    }

    /// Appends the context and the payload. `cells` is what follows a record's head.
    #[inline]
    pub fn encode(&self, cells: &[u8], ids: &mut Ids, out: &mut Vec<u8>) {
        // A copy of constant size is quicker than one of the number's own.
        let put = |out: &mut Vec<u8>, number: u64, bytes: u8| {
            out.extend_from_slice(&number.to_le_bytes());
            out.truncate(out.len() - 8 + usize::from(bytes));
        };
        for encoder in &self.encoders {
            match *encoder {
                Encoder::Number { at, bytes } => put(out, word(cells, at), bytes),
                Encoder::Computed { at, bytes, compute } => {
                    let last = self.cell_bytes - 8;
                    let inputs: [u64; INPUTS] =
                        std::array::from_fn(|n| word(cells, last.min(at + 8 * n)));
                    put(out, compute(&inputs), bytes);
                }
                Encoder::Id { at } => {
                    out.extend_from_slice(&ids.own(word(cells, at)).to_le_bytes())
                }
                Encoder::Comm { at } => out.extend_from_slice(&cells[at..at + COMM_BYTES]),
                Encoder::Text { index } => {
                    let rooms = &cells[self.cell_bytes..];
                    let room =
                        rooms.chunks(rooms.len() / self.texts).nth(index).unwrap_or_default();
                    out.extend_from_slice(&room[..memchr::memchr(0, room).unwrap_or(room.len())]);
                    out.push(0);
                }
                Encoder::Custom { at, write } => write(&cells[at..], ids, out),
            }
        }
    }
}
