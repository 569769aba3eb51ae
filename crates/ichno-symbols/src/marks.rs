//! USDT marks: the notes that `<sys/sdt.h>` leaves, and the operands in them.

use ichno_capture::{Arithmetic, Kind, LocationExpression, Output, machine};
use object::read::elf::NoteIterator;
use object::{Endianness, Object, ObjectSection, elf};

use crate::Binary;

const NOTE_TYPE: u32 = 3;

#[derive(Clone, Debug)]
pub struct Mark {
    pub provider: String,
    pub name: String,
    pub address: u64,
    /// 0 if it has none.
    pub semaphore: u64,
    /// Each is `SIZE@OPERAND`, in the assembler's syntax. A negative size is signed.
    pub arguments: Vec<String>,
}

impl Binary {
    pub fn marks(&self) -> Vec<Mark> {
        let file = self.file();
        let bytes = file.section_by_name(".note.stapsdt").and_then(|notes| notes.data().ok());
        let base = file.section_by_name(".stapsdt.base").map(|section| section.address());
        let endian = file.endianness();
        let notes = NoteIterator::<elf::FileHeader64<Endianness>>::new(
            endian,
            4,
            bytes.unwrap_or_default(),
        );
        let notes = notes.into_iter().flatten().map_while(Result::ok);
        let marks = notes.filter(|note| note.n_type(endian) == NOTE_TYPE).filter_map(|note| {
            let (numbers, texts) = note.desc().split_first_chunk::<24>()?;
            let [address, linked_base, semaphore] =
                [0, 1, 2].map(|index| u64::from_ne_bytes(numbers.as_chunks().0[index]));
            // A tool may have moved the file's addresses since it was linked.
            let moved = |at: u64| at.wrapping_add(base.map_or(0, |b| b.wrapping_sub(linked_base)));
            let mut texts = texts.split(|&byte| byte == 0).map(String::from_utf8_lossy);
            let (provider, name) = (texts.next()?.into(), texts.next()?.into());
            let arguments = texts.next()?.replace(", ", ",");
            Some(Mark {
                provider,
                name,
                address: moved(address),
                semaphore: if semaphore == 0 { 0 } else { moved(semaphore) },
                arguments: arguments.split_whitespace().map(str::to_owned).collect(),
            })
        });
        marks.collect()
    }

    pub fn mark_argument(&self, argument: &str) -> Result<Output, String> {
        let parsed = || {
            let (size, operand) = argument.split_once('@').unwrap_or(("8", argument));
            let is_float = size.ends_with('f');
            let size: i8 = size.trim_end_matches('f').parse().ok()?;
            let bytes = Some(size.unsigned_abs()).filter(|bytes| [1, 2, 4, 8].contains(bytes))?;
            let kind = match bytes {
                4 if is_float => Kind::Single,
                8 if is_float => Kind::Double,
                _ => Kind::Integer,
            };
            let expression = self.operand(operand, bytes)?.bits(0, 8 * u32::from(bytes), size < 0);
            Some(Output { expression, kind })
        };
        parsed().ok_or_else(|| format!("this argument is in `{argument}`, which no probe can read"))
    }

    fn operand(&self, text: &str, bytes: u8) -> Option<LocationExpression> {
        let register = |name: &str| machine::register(name.trim_start_matches('%'));
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let mut terms = inner.split(',').map(|term| register(term).or_else(|| self.sum(term)));
            let add =
                |sum: LocationExpression, term: Option<_>| Some(sum.binary(Arithmetic::Add, term?));
            let first = terms.next()??;
            return Some(terms.try_fold(first, add)?.load(bytes));
        }
        let Some((offset, inner)) = text.strip_suffix(')').and_then(|rest| rest.rsplit_once('('))
        else {
            return match text.strip_prefix('$') {
                Some(constant) => self.sum(constant),
                None if machine::IS_X86 && !text.starts_with('%') => {
                    Some(self.sum(text)?.load(bytes))
                }
                None => register(text).or_else(|| self.sum(text)),
            };
        };
        let (mut address, mut parts) = (self.sum(offset)?, inner.split(','));
        match parts.next()? {
            "" | "%rip" => {}
            base => address = register(base)?.binary(Arithmetic::Add, address),
        }
        if let Some(index) = parts.next() {
            let scale = parts.next().map_or(Ok(1), str::parse).ok()?;
            let scaled = register(index)?.with(Arithmetic::Multiply, scale);
            address = address.binary(Arithmetic::Add, scaled);
        }
        Some(address.load(bytes))
    }

    /// Of numbers and symbols, such as `8+table`.
    fn sum(&self, text: &str) -> Option<LocationExpression> {
        let text = text.replace('-', "+-");
        let mut terms = text.split('+').filter(|term| !term.is_empty());
        terms.try_fold(LocationExpression::Constant(0), |sum, term| {
            let hex = || i128::from_str_radix(&term.replacen("0x", "", 1), 16).ok();
            let number = if term.contains("0x") { hex() } else { term.parse().ok() };
            Some(match number {
                Some(number) => sum.plus(number as i64),
                None => {
                    LocationExpression::Address(self.symbol(term)?).binary(Arithmetic::Add, sum)
                }
            })
        })
    }
}
