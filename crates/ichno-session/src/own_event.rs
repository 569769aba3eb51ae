//! An event that the session makes itself, and records like a tracepoint's.

use ichno_ring::class::{Description, FieldDescription, FieldType, Kind, Shape};

/// All that have one name must have the same fields.
pub(crate) struct OwnEvent {
    pub description: Description,
    pub payload: Vec<u8>,
}

impl OwnEvent {
    pub fn new(name: String, log_level: u8) -> Self {
        Self {
            description: Description { name, log_level, emf_uri: None, fields: Vec::new() },
            payload: Vec::new(),
        }
    }

    fn field(mut self, name: &str, field: FieldType, value: &[u8]) -> Self {
        self.description.fields.push(FieldDescription {
            name: name.to_owned(),
            field,
            labels: Vec::new(),
        });
        self.payload.extend(value);
        self
    }

    pub fn number(self, name: &str, bytes: usize, value: u64) -> Self {
        self.field(name, unsigned(bytes, 10), &value.to_le_bytes()[..bytes])
    }

    pub fn address(self, name: &str, value: u64) -> Self {
        self.field(name, unsigned(8, 16), &value.to_le_bytes())
    }

    /// It ends at its first null byte.
    pub fn text(self, name: &str, value: &[u8]) -> Self {
        let text = value.split(|&byte| byte == 0).next().unwrap_or_default();
        self.field(name, FieldType::new(Kind::String, 1), &[text, &[0]].concat())
    }

    pub fn bytes(self, name: &str, value: &[u8]) -> Self {
        let counted = self.number(&format!("_{name}_length"), 8, value.len() as u64);
        counted.field(name, FieldType { shape: Shape::Sequence, ..unsigned(1, 16) }, value)
    }
}

fn unsigned(bytes: usize, base: u8) -> FieldType {
    FieldType { base, big_endian: false, ..FieldType::new(Kind::Unsigned, bytes) }
}
