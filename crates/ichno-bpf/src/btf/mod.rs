//! Reads the kernel's type information, as its `Documentation/bpf/btf.rst` defines it.

mod types;

use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use aya_obj::generated::*;
use foldhash::HashMap;
pub use types::Function;

const MAGIC: u16 = 0xEB9F;
/// A type has a name, a word with its kind and its count of parts, and a size or another type.
const TYPE_WORDS: usize = 3;
/// How many typedefs, qualifiers or nameless members are followed.
const HOPS: usize = 32;
/// The nameless members that are searched for one name.
const NAMELESS_MEMBERS: usize = 1000;
pub const FOLDER: &str = "/sys/kernel/btf";

pub type TypeId = u32;

/// A type without its typedefs and qualifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape<'a> {
    Integer {
        bytes: u8,
        is_signed: bool,
        is_character: bool,
    },
    Pointer(TypeId),
    Array(TypeId),
    /// A structure or a union.
    Record(TypeId, &'a str),
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub of: TypeId,
    pub bit_offset: u32,
    /// 0 unless it is a bit field.
    pub bits: u32,
}

pub struct Btf {
    /// A module's types and strings are numbered after the kernel's.
    base: Option<Arc<Btf>>,
    words: Vec<u32>,
    /// Where each type begins among the words.
    starts: Vec<u32>,
    strings: Vec<u8>,
    /// By kind: structures, enumerations, the typedefs of tracepoints, and functions that begin with `__`.
    named: Names,
    /// All of them, which only scripts need.
    all_named: OnceLock<Names>,
}

type Names = HashMap<u32, HashMap<Box<str>, TypeId>>;

impl Btf {
    /// The running kernel's, or that of one of its modules.
    pub fn read(name: &str, base: Option<Arc<Self>>) -> Option<Self> {
        Self::parse(&std::fs::read(format!("{FOLDER}/{name}")).ok()?, base)
    }

    pub fn parse(bytes: &[u8], base: Option<Arc<Self>>) -> Option<Self> {
        let word = |index: usize| {
            Some(u32::from_ne_bytes(*bytes.get(4 * index..)?.first_chunk()?) as usize)
        };
        if u16::from_ne_bytes(*bytes.first_chunk()?) != MAGIC {
            return None;
        }
        let body = bytes.get(word(1)?..)?;
        let types = body.get(word(2)?..)?.get(..word(3)?)?;
        let mut btf = Self {
            base,
            words: types.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect(),
            starts: Vec::new(),
            strings: body.get(word(4)?..)?.get(..word(5)?)?.to_vec(),
            named: HashMap::default(),
            all_named: OnceLock::new(),
        };
        let mut start = 0;
        while let Some(&[name, info, _]) = btf.words[start..].first_chunk() {
            let id = btf.first_id() + btf.starts.len() as u32;
            btf.starts.push(start as u32);
            start += TYPE_WORDS + following_words(info)?;
            if start > btf.words.len() {
                return None;
            }
            let is_kept = match kind(info) {
                BTF_KIND_STRUCT | BTF_KIND_ENUM => name != 0,
                BTF_KIND_TYPEDEF => btf.string(name).starts_with("btf_trace_"),
                BTF_KIND_FUNC => btf.string(name).starts_with("__"),
                _ => false,
            };
            if is_kept {
                let name = btf.string(name).into();
                btf.named.entry(kind(info)).or_default().entry(name).or_insert(id);
            }
        }
        Some(btf)
    }

    /// The type 0 is `void`.
    fn first_id(&self) -> TypeId {
        1 + self.base.as_ref().map_or(0, |base| base.starts.len() as u32)
    }

    fn string(&self, offset: u32) -> &str {
        let own = match &self.base {
            Some(base) if (offset as usize) < base.strings.len() => return base.string(offset),
            Some(base) => offset as usize - base.strings.len(),
            None => offset as usize,
        };
        let text = self.strings.get(own..).and_then(|rest| CStr::from_bytes_until_nul(rest).ok());
        text.and_then(|text| text.to_str().ok()).unwrap_or_default()
    }

    /// A type's own three words, and those of its parts.
    fn get(&self, id: TypeId) -> Option<([u32; TYPE_WORDS], &[u32])> {
        let Some(index) = id.checked_sub(self.first_id()) else {
            return self.base.as_ref()?.get(id);
        };
        let (own, rest) =
            self.words[*self.starts.get(index as usize)? as usize..].split_first_chunk()?;
        Some((*own, &rest[..following_words(own[1])?]))
    }

    fn find(&self, kind: u32, name: &str) -> Option<TypeId> {
        let own = self.named.get(&kind).and_then(|named| named.get(name)).copied();
        own.or_else(|| self.base.as_ref()?.find(kind, name))
    }

    pub fn structure(&self, name: &str) -> Option<TypeId> {
        self.find(BTF_KIND_STRUCT, name)
    }

    pub fn enumerator(&self, enumeration: &str, name: &str) -> Option<u32> {
        let (_, parts) = self.get(self.find(BTF_KIND_ENUM, enumeration)?)?;
        let mut pairs = parts.as_chunks().0.iter();
        pairs.find(|[own, _]| self.string(*own) == name).map(|[_, value]| *value)
    }

    pub fn shape(&self, mut id: TypeId) -> Shape<'_> {
        for _ in 0..HOPS {
            let Some(([name, info, size], parts)) = self.get(id) else { break };
            let integer = |is_signed| match size {
                1..=8 => Shape::Integer {
                    bytes: size as u8,
                    is_signed,
                    is_character: self.string(name) == "char",
                },
                _ => Shape::Other,
            };
            return match kind(info) {
                BTF_KIND_INT => integer(parts[0] >> 24 & BTF_INT_SIGNED != 0),
                BTF_KIND_ENUM | BTF_KIND_ENUM64 => integer(has_flag(info)),
                BTF_KIND_PTR => Shape::Pointer(size),
                BTF_KIND_ARRAY => Shape::Array(parts[0]),
                BTF_KIND_STRUCT | BTF_KIND_UNION => Shape::Record(id, self.string(name)),
                BTF_KIND_FWD if let Some(whole) = self.structure(self.string(name)) => {
                    Shape::Record(whole, self.string(name))
                }
                BTF_KIND_TYPEDEF | BTF_KIND_CONST | BTF_KIND_VOLATILE | BTF_KIND_RESTRICT
                | BTF_KIND_TYPE_TAG => {
                    id = size;
                    continue;
                }
                _ => Shape::Other,
            };
        }
        Shape::Other
    }

    /// As in C, it may lie inside a member that has no name.
    pub fn member(&self, record: TypeId, name: &str) -> Option<Member> {
        self.member_within(record, name, &mut { NAMELESS_MEMBERS })
    }

    fn member_within(&self, record: TypeId, name: &str, hops: &mut usize) -> Option<Member> {
        let Shape::Record(record, _) = self.shape(record) else { return None };
        let ([_, info, _], parts) = self.get(record)?;
        parts.as_chunks().0.iter().find_map(|&[own, of, place]| {
            let (bits, bit_offset) =
                if has_flag(info) { (place >> 24, place & 0xFF_FFFF) } else { (0, place) };
            if own != 0 {
                return (self.string(own) == name).then_some(Member { of, bit_offset, bits });
            }
            *hops = hops.checked_sub(1)?;
            let inner = self.member_within(of, name, hops)?;
            Some(Member { bit_offset: bit_offset.checked_add(inner.bit_offset)?, ..inner })
        })
    }

    /// The names of its own tracepoints, without those of its base.
    pub fn tracepoints(&self) -> impl Iterator<Item = &str> {
        let typedefs = self.named.get(&BTF_KIND_TYPEDEF).into_iter().flat_map(HashMap::keys);
        typedefs.filter_map(|name| name.strip_prefix("btf_trace_"))
    }

    pub fn tracepoint(&self, name: &str) -> Option<TypeId> {
        self.find(BTF_KIND_TYPEDEF, &format!("btf_trace_{name}"))
    }

    /// A tracepoint's arguments. Their names are empty where no function of the kernel tells them.
    pub fn arguments(&self, tracepoint: &str) -> Option<Vec<(&str, TypeId)>> {
        let target = |id| Some(self.get(id)?.0[2]);
        // The first is the probe's own data.
        let parameters = |prototype| self.get(prototype)?.1.as_chunks::<2>().0.get(1..);
        let pointer = target(self.tracepoint(tracepoint)?)?;
        let typed = parameters(target(pointer)?)?;
        let named = ["__probestub_", "__traceiter_", "__bpf_trace_"].iter().find_map(|prefix| {
            parameters(target(self.find(BTF_KIND_FUNC, &format!("{prefix}{tracepoint}"))?)?)
        });
        let name = |index: usize| Some(self.string(named?.get(index)?[0]));
        Some(
            typed
                .iter()
                .enumerate()
                .map(|(index, [_, of])| (name(index).unwrap_or(""), *of))
                .collect(),
        )
    }
}

fn kind(info: u32) -> u32 {
    info >> 24 & 0x1F
}

fn has_flag(info: u32) -> bool {
    info >> 31 != 0
}

/// `None` for a kind that is newer than this reader.
fn following_words(info: u32) -> Option<usize> {
    let count = (info & 0xFFFF) as usize;
    Some(match kind(info) {
        BTF_KIND_INT | BTF_KIND_VAR | BTF_KIND_DECL_TAG => 1,
        BTF_KIND_ARRAY => 3,
        BTF_KIND_STRUCT | BTF_KIND_UNION | BTF_KIND_DATASEC | BTF_KIND_ENUM64 => 3 * count,
        BTF_KIND_ENUM | BTF_KIND_FUNC_PROTO => 2 * count,
        ..=BTF_KIND_ENUM64 => 0,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct s { int a; struct { int b : 3; }; }`
    fn example() -> Vec<u8> {
        let strings = b"\0int\0s\0a\0b\0";
        let int = [1, BTF_KIND_INT << 24, 4, BTF_INT_SIGNED << 24 | 32];
        let inner = [0, 1 << 31 | BTF_KIND_STRUCT << 24 | 1, 4, 9, 1, 3 << 24 | 2];
        let outer = [5, BTF_KIND_STRUCT << 24 | 2, 8, 7, 1, 0, 0, 2, 32];
        let types = [&int[..], &inner, &outer].concat();
        let length = 4 * types.len() as u32;
        let header = [u32::from(MAGIC) | 1 << 16, 24, 0, length, length, strings.len() as u32];
        let words = header.into_iter().chain(types);
        words.flat_map(u32::to_ne_bytes).chain(*strings).collect()
    }

    #[test]
    fn a_bit_field_is_found_inside_a_nameless_member() {
        let btf = Btf::parse(&example(), None).unwrap();
        let member = |name| btf.member(btf.structure("s").unwrap(), name);
        assert_eq!(member("b"), Some(Member { of: 1, bit_offset: 34, bits: 3 }));
        assert_eq!(member("c"), None);
        assert_eq!(btf.shape(1), Shape::Integer { bytes: 4, is_signed: true, is_character: false });
    }

    #[test]
    fn a_file_that_is_cut_is_refused() {
        let bytes = example();
        assert!((0..bytes.len()).all(|length| Btf::parse(&bytes[..length], None).is_none()));
    }
}
