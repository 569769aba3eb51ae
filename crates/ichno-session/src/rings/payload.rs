//! Checks that a tracepoint's payload has the form that its class describes.

use ichno_ring::class::{Description, FieldType, Kind, Shape};

/// A payload is each of these parts, and then `rest` bytes.
pub(super) struct PayloadForm {
    parts: Vec<Part>,
    rest: usize,
}

struct Part {
    fixed: usize,
    /// A count's type, which ends the fixed bytes, and the size of an element; `None` for a string.
    sequence: Option<(FieldType, usize)>,
}

impl PayloadForm {
    /// `None` for a description that no tracer writes.
    pub fn new(description: &Description) -> Option<Self> {
        let mut parts = Vec::new();
        let mut fixed = 0_usize;
        let mut previous: Option<FieldType> = None;
        for field in description.fields.iter().map(|field| field.field) {
            let size = usize::from(field.bytes);
            let is_valid = match field.kind {
                Kind::String => field.shape == Shape::Scalar,
                Kind::Character | Kind::Byte => size == 1 && field.shape != Shape::Scalar,
                Kind::Float => size == 4 || size == 8,
                _ => (1..=8).contains(&size) && [2, 8, 10, 16].contains(&field.base),
            };
            if !is_valid {
                return None;
            }
            match field.shape {
                Shape::Scalar if field.kind == Kind::String => {
                    parts.push(Part { fixed: std::mem::take(&mut fixed), sequence: None });
                }
                Shape::Scalar => fixed += size,
                Shape::Array(count) => {
                    fixed = fixed.checked_add(size.checked_mul(count as usize)?)?
                }
                Shape::Sequence => {
                    let count = previous.filter(|count| {
                        count.kind == Kind::Unsigned && count.shape == Shape::Scalar
                    })?;
                    parts.push(Part {
                        fixed: std::mem::take(&mut fixed),
                        sequence: Some((count, size)),
                    });
                }
            }
            previous = Some(field);
        }
        Some(Self { parts, rest: fixed })
    }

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

#[cfg(test)]
mod tests {
    use ichno_ring::class::FieldDescription;

    use super::*;

    fn form(types: &[FieldType]) -> Option<PayloadForm> {
        let field = |&field: &FieldType| FieldDescription {
            name: "field".into(),
            field,
            labels: Vec::new(),
        };
        let fields = types.iter().map(field).collect();
        PayloadForm::new(&Description { name: "event".into(), log_level: 0, emf_uri: None, fields })
    }

    #[test]
    fn a_payload_must_end_with_its_last_field() {
        let pairs = FieldType { shape: Shape::Sequence, ..FieldType::new(Kind::Signed, 2) };
        let form =
            form(&[FieldType::new(Kind::String, 1), FieldType::new(Kind::Unsigned, 1), pairs])
                .unwrap();
        assert!(form.accepts(b"hi\0\x02abcd"));
        assert!(
            !form.accepts(b"hi\0\x02abc") && !form.accepts(b"hi\0\x01abc") && !form.accepts(b"hi")
        );
    }

    #[test]
    fn a_sequence_needs_a_count_before_it() {
        assert!(
            form(&[FieldType { shape: Shape::Sequence, ..FieldType::new(Kind::Byte, 1) }])
                .is_none()
        );
    }
}
