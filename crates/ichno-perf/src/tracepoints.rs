//! The kernel's descriptions of its tracepoints, as tracefs has them in its `format` files.

use std::collections::HashMap;

use byteorder::ByteOrder;

use crate::bytes::Bytes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tracepoint {
    pub name: String,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub name: String,
    pub offset: usize,
    pub size: usize,
    pub is_signed: bool,
    pub is_pointer: bool,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Number,
    /// Of numbers with this many bytes each.
    Array(usize),
    Text,
    /// The field holds the length and the offset of the value, which counts from the sample's
    /// start or, if it `is_relative`, from the field's end.
    Elsewhere {
        is_text: bool,
        is_relative: bool,
    },
}

pub(crate) fn parse<B: ByteOrder>(
    mut bytes: Bytes<'_, B>,
    all: &mut HashMap<u64, Tracepoint>,
) -> Option<()> {
    // A magic number and a version, and then the byte order and the sizes of a word and a page.
    bytes.terminated()?;
    bytes.take(6)?;
    for _ in ["header_page", "header_event"] {
        bytes.terminated()?;
        sized(&mut bytes)?;
    }
    let mut add_system = |bytes: &mut Bytes<'_, B>, system: &str| {
        for _ in 0..bytes.u32()? {
            all.extend(tracepoint(system, &String::from_utf8_lossy(sized(bytes)?)));
        }
        Some(())
    };
    add_system(&mut bytes, "ftrace")?;
    for _ in 0..bytes.u32()? {
        let system = bytes.terminated()?;
        add_system(&mut bytes, &system)?;
    }
    Some(())
}

fn sized<'a, B: ByteOrder>(bytes: &mut Bytes<'a, B>) -> Option<&'a [u8]> {
    let size = bytes.u64()?;
    bytes.take(size)
}

fn tracepoint(system: &str, format: &str) -> Option<(u64, Tracepoint)> {
    let entry = |key| format.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
    let name = format!("{system}:{}", entry("name:")?);
    let fields = format.lines().filter_map(field).collect();
    Some((entry("ID:")?.parse().ok()?, Tracepoint { name, fields }))
}

/// From a line such as `field:char comm[16]; offset:8; size:16; signed:0;`.
fn field(line: &str) -> Option<Field> {
    let entry = |key| line.split(';').find_map(|part| part.trim().strip_prefix(key));
    let number = |key| entry(key)?.parse::<u16>().ok().map(usize::from);
    let declaration = entry("field:")?;
    let (declaration, length) = match declaration.strip_suffix(']').and_then(|d| d.rsplit_once('['))
    {
        Some((declaration, length)) => (declaration, Some(length)),
        None => (declaration, None),
    };
    let (kind, name) = declaration.split_at(declaration.rfind([' ', '*'])? + 1);
    let size = number("size:")?;
    let is_pointer = kind.contains('*');
    let is_text = kind.contains("char") && !kind.contains("unsigned") && !is_pointer;
    let is_word = |size: &usize| [1, 2, 4, 8].contains(size);
    let shape = if size == 4 && (kind.starts_with("__data_loc") || kind.starts_with("__rel_loc")) {
        Shape::Elsewhere { is_text, is_relative: kind.starts_with("__rel_loc") }
    } else if length.is_none() && is_word(&size) {
        Shape::Number
    } else if is_text {
        Shape::Text
    } else {
        let count = length.and_then(|length| length.parse().ok());
        let element =
            count.and_then(|count| size.checked_div(count).filter(|each| each * count == size));
        Shape::Array(element.filter(is_word).unwrap_or(1))
    };
    let is_signed = number("signed:") == Some(1);
    Some(Field {
        name: name.to_owned(),
        offset: number("offset:")?,
        size,
        is_signed,
        is_pointer,
        shape,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_declaration_gives_its_shape() {
        let parse = |declaration: &str, size: usize| {
            let field =
                field(&format!("\tfield:{declaration};\toffset:8;\tsize:{size};\tsigned:0;"));
            field.map(|field| (field.name, field.shape)).unwrap()
        };
        assert_eq!(parse("char comm[TASK_COMM_LEN]", 16), ("comm".into(), Shape::Text));
        assert_eq!(parse("unsigned long args[6]", 48), ("args".into(), Shape::Array(8)));
        assert_eq!(
            parse("__u8 saddr[sizeof(struct in6_addr)]", 16),
            ("saddr".into(), Shape::Array(1))
        );
        assert_eq!(parse("const char *buf", 8), ("buf".into(), Shape::Number));
        let elsewhere = Shape::Elsewhere { is_text: true, is_relative: false };
        assert_eq!(parse("__data_loc char[] filename", 4), ("filename".into(), elsewhere));
    }
}
