//! What the pointers of `connect`, `accept` and `pipe` lead to, with lttng-modules' fields.

use ichno_ctf::model::{
    ByteOrder, FieldClass, FieldLocation, FixedLength, IntegerClass, Length, Member,
};

use super::class::*;
use super::ids::Ids;
use super::tracepoint::Local;

/// Where each is among the cells. A socket's address is read in two parts, since it may be short.
const ADDRESS_AT: usize = 0;
const LENGTH_AT: usize = 24;
const DESCRIPTORS_AT: usize = 32;
pub const BYTES: usize = 40;

/// What cannot be read is zeros.
pub fn capture(class: &mut Class) {
    let argument = |index| Local::Arguments.nth(index);
    for (address, bytes) in
        [(argument(1), 8), (argument(1).plus(8), 16), (argument(2), 4), (argument(0), 8)]
    {
        class.capture(Capture::UserBytes(address, bytes));
    }
}

/// Adds the fields for an argument of the kind `a`, `n` or `d`. The cells begin `at` there.
pub fn add(class: &mut Class, name: &str, kind: &str, at: usize) {
    match kind {
        "a" => {
            class.field(
                I32.member("family"),
                Encoder::Custom { at: at + ADDRESS_AT, write: write_address },
            );
            class.description.payload.push(Member::new(name, big(16, 10)));
            for (name, element) in [("v4addr", big(8, 10)), ("v6addr", big(16, 16))] {
                let length = U32.member(&format!("_{name}_length"));
                let array =
                    array(element, Length::Dynamic(FieldLocation::sibling(length.name.clone())));
                class.description.payload.extend([length, Member::new(name, array)]);
            }
        }
        "n" => _ = class.field(I32.member(name), Encoder::Number { at: at + LENGTH_AT, bytes: 4 }),
        _ => {
            let both = array(FieldClass::Integer(I32.class()), Length::Static(2));
            class.field(
                Member::new(name, both),
                Encoder::Number { at: at + DESCRIPTORS_AT, bytes: 8 },
            );
        }
    }
}

fn big(bits: u32, display_base: u8) -> FieldClass {
    let bits = Some(FixedLength::new(bits, ByteOrder::Big, 8));
    FieldClass::Integer(IntegerClass { display_base, ..IntegerClass::new(bits, false) })
}

fn array(element: FieldClass, length: Length) -> FieldClass {
    FieldClass::Array { element: element.into(), length, minimum_alignment: 8, cast_from: None }
}

fn write_address(cells: &[u8], _: &mut Ids, out: &mut Vec<u8>) {
    let family = i32::from(u16::from_ne_bytes([cells[0], cells[1]]));
    let (port, four, six): (&[u8], &[u8], &[u8]) = match family {
        libc::AF_INET => (&cells[2..4], &cells[4..8], &[]),
        libc::AF_INET6 => (&cells[2..4], &[], &cells[8..24]),
        _ => (&[0, 0], &[], &[]),
    };
    out.extend(family.to_le_bytes());
    out.extend(port);
    for (address, count) in [(four, four.len()), (six, six.len() / 2)] {
        out.extend((count as u32).to_le_bytes());
        out.extend(address);
    }
}
