//! Reads an array's bytes as numbers of another type.

use std::str::FromStr;

use ichno_ctf::model::*;

use crate::error::Error;
use crate::fields::{Decoded, Place};
use crate::names::nearest;
use crate::trace::Trace;

const TYPES: [&str; 10] = ["f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"];

/// `FIELD=TYPE`
#[derive(Clone, Debug)]
pub struct Cast {
    field: String,
    kind: u8,
    bits: u32,
}

impl FromStr for Cast {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts = text.rsplit_once('=').map(|(field, kind)| (field.trim(), kind.trim()));
        let (field, kind) = (parts.filter(|(_, kind)| TYPES.contains(kind)))
            .ok_or_else(|| Error::BadCast { text: text.to_owned(), types: &TYPES })?;
        Ok(Self {
            field: field.to_owned(),
            kind: kind.as_bytes()[0],
            bits: kind[1..].parse().unwrap_or(8),
        })
    }
}

impl Cast {
    fn element(&self, order: ByteOrder) -> FieldClass {
        let bits = FixedLength::new(self.bits, order, 8);
        match self.kind {
            b'f' => {
                FieldClass::Float { bits, exponent_length: if self.bits == 32 { 8 } else { 11 } }
            }
            kind => FieldClass::Integer(IntegerClass::new(Some(bits), kind == b'i')),
        }
    }

    pub(crate) fn apply<'a>(
        &self,
        traces: impl Iterator<Item = &'a mut TraceClass>,
    ) -> Result<(), Error> {
        let mut names = Vec::new();
        let mut is_done = false;
        for trace in traces {
            // Bytes have no order of their own, so they take that of the trace's first number.
            let mut order = None;
            for root in trace.roots() {
                root.walk(&mut |c| order = order.or(c.fixed_length().map(|b| b.byte_order)));
            }
            let roots =
                trace.events.iter_mut().flat_map(|e| [&mut e.specific_context, &mut e.payload]);
            for root in roots.flatten() {
                let FieldClass::Structure { members, .. } = root else { continue };
                for Member { name, class, .. } in members {
                    names.push(name.clone());
                    if **name == self.field
                        && let Some(cast) = class
                            .cast(order.unwrap_or(ByteOrder::Little), |order| self.element(order))
                    {
                        *class = cast;
                        is_done = true;
                    }
                }
            }
        }
        if is_done {
            return Ok(());
        }
        let name = self.field.clone();
        let names: Vec<_> = names.iter().map(|name| &**name).collect();
        if names.contains(&&*name) {
            return Err(Error::NoArray(name));
        }
        Err(Error::UnknownField { nearest: nearest(&name, &names), name })
    }
}

/// The fields that were cast, for each of the trace's event classes; nothing if there are none.
pub(crate) fn places(trace: &Trace) -> Vec<Vec<Place>> {
    let of_class = |class| {
        let all = Place::every(trace, class);
        let cast =
            all.filter(|(.., class)| matches!(class, FieldClass::Array { cast_from: Some(_), .. }));
        cast.map(|(place, ..)| place).collect::<Vec<_>>()
    };
    let places: Vec<_> = trace.class().events.iter().map(of_class).collect();
    if places.iter().all(Vec::is_empty) { Vec::new() } else { places }
}

/// Says so, if the field at `place` has bytes that make no whole element.
pub(crate) fn left_over(event: &Decoded<'_>, place: Place) -> Option<String> {
    let left =
        event.get(place).cast_sizes().map(|(bytes, size)| bytes % size).filter(|&left| left > 0)?;
    let class = event.chunk.class(event.entry);
    let (_, field, _) =
        Place::every(&event.chunk.packet.trace, class).find(|found| found.0 == place)?;
    Some(format!(
        "`{field}` of `{}` has {left} bytes left over after its cast\n  \
         they are not shown; the program may have recorded only part of its array",
        class.name()
    ))
}
