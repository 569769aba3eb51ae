//! Descriptions of event classes; [`layout`](crate::layout) gives their grammar.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Unsigned = 0,
    Signed = 1,
    Float = 2,
    Boolean = 3,
    /// Null-terminated.
    String = 4,
    /// An array of these is text.
    Character = 5,
    /// An array of these is raw bytes.
    Byte = 6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Number 0.
    Scalar,
    /// Number 1.
    Array(u32),
    /// Number 2. The field before gives the count.
    Sequence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldType {
    pub kind: Kind,
    /// Of one element.
    pub bytes: u8,
    pub base: u8,
    pub big_endian: bool,
    pub shape: Shape,
}

impl Kind {
    pub fn from_number(number: u8) -> Option<Self> {
        use Kind::*;
        [Unsigned, Signed, Float, Boolean, String, Character, Byte]
            .get(usize::from(number))
            .copied()
    }
}

impl FieldType {
    /// A decimal scalar in the machine's byte order.
    pub const fn new(kind: Kind, bytes: usize) -> Self {
        let big_endian = cfg!(target_endian = "big");
        Self { kind, bytes: bytes as u8, base: 10, big_endian, shape: Shape::Scalar }
    }
}

/// Writes a description in pieces, so that no buffer is needed.
pub struct Describer<'a>(pub(crate) &'a mut dyn FnMut(&[u8]));

impl Describer<'_> {
    fn text(&mut self, parts: &[&[u8]]) {
        for part in parts.iter().flat_map(|part| part.split(|&byte| byte == 0)) {
            self.0(part);
        }
        self.0(&[0]);
    }

    /// Comes first. The name is the joined `parts`.
    pub fn event(&mut self, parts: &[&[u8]], log_level: u8) {
        self.text(parts);
        self.0(&[log_level]);
    }

    pub fn field(
        &mut self,
        parts: &[&[u8]],
        FieldType { kind, bytes, base, big_endian, shape }: FieldType,
    ) {
        let (shape, count) = match shape {
            Shape::Scalar => (0, 0),
            Shape::Array(count) => (1, count),
            Shape::Sequence => (2, 0),
        };
        self.0(b"F");
        self.text(parts);
        self.0(&[kind as u8, bytes, base, big_endian.into(), shape]);
        self.0(&count.to_ne_bytes());
    }

    /// A field and, before a sequence, its 32-bit count under the name that LTTng would give it.
    pub fn counted_field(&mut self, name: &[u8], field: FieldType) {
        if field.shape == Shape::Sequence {
            self.field(&[b"_", name, b"_length"], FieldType::new(Kind::Unsigned, 4));
        }
        self.field(&[name], field);
    }

    /// The bounds are sign-extended where the last field is signed.
    pub fn label(&mut self, label: &[u8], lowest: u64, highest: u64) {
        self.0(b"L");
        self.text(&[label]);
        self.0([lowest, highest].map(u64::to_ne_bytes).as_flattened());
    }

    pub fn emf_uri(&mut self, uri: &[u8]) {
        self.0(b"U");
        self.text(&[uri]);
    }
}

/// A description, as the recorder reads it.
#[derive(Clone, Debug)]
pub struct Description {
    pub name: String,
    pub log_level: u8,
    pub emf_uri: Option<String>,
    pub fields: Vec<FieldDescription>,
}

#[derive(Clone, Debug)]
pub struct FieldDescription {
    pub name: String,
    pub field: FieldType,
    pub labels: Vec<(String, u64, u64)>,
}

impl Description {
    pub fn write(&self, describer: &mut Describer<'_>) {
        describer.event(&[self.name.as_bytes()], self.log_level);
        for FieldDescription { name, field, labels } in &self.fields {
            describer.field(&[name.as_bytes()], *field);
            for (label, lowest, highest) in labels {
                describer.label(label.as_bytes(), *lowest, *highest);
            }
        }
        if let Some(uri) = &self.emf_uri {
            describer.emf_uri(uri.as_bytes());
        }
    }

    /// `None` unless `bytes` follow the grammar.
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        fn text(bytes: &mut &[u8]) -> Option<String> {
            let text = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?;
            *bytes = &bytes[text.count_bytes() + 1..];
            Some(text.to_string_lossy().into_owned())
        }
        let bytes = &mut bytes;
        let name = text(bytes)?;
        let [log_level] = take(bytes)?;
        let mut description = Self { name, log_level, emf_uri: None, fields: Vec::new() };
        while let Some([tag]) = take(bytes) {
            let name = text(bytes)?;
            match tag {
                b'F' => {
                    let [kind, size, base, big_endian, shape] = take(bytes)?;
                    let shapes = [
                        Shape::Scalar,
                        Shape::Array(u32::from_ne_bytes(take(bytes)?)),
                        Shape::Sequence,
                    ];
                    let kind = Kind::from_number(kind)?;
                    let shape = *shapes.get(usize::from(shape))?;
                    let field =
                        FieldType { kind, bytes: size, base, big_endian: big_endian != 0, shape };
                    description.fields.push(FieldDescription { name, field, labels: Vec::new() });
                }
                b'L' => {
                    let [lowest, highest] = [take(bytes)?, take(bytes)?].map(u64::from_ne_bytes);
                    description.fields.last_mut()?.labels.push((name, lowest, highest));
                }
                b'U' => description.emf_uri = Some(name),
                _ => return None,
            }
        }
        Some(description)
    }
}
