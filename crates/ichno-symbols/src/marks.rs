//! USDT marks: the notes that `<sys/sdt.h>` leaves, and the operands in them.

use ichno_capture::{Arithmetic, Kind, LocationExpression, Output, machine};
use object::read::elf::NoteIterator;
use object::{Endianness, Object, ObjectSection, elf};

use crate::{Binary, ValueError};

const NOTE_TYPE: u32 = 3;

#[derive(Clone, Debug)]
pub struct Mark {
    pub provider: String,
    pub name: String,
    pub address: u64,
    /// The address of its semaphore, or 0 if it has none.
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
            let provider = texts.next()?.into();
            let name = texts.next()?.into();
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

    /// The argument of `mark` that a script calls `$argN`, where N is `number`.
    pub fn mark_argument(&self, mark: &Mark, number: usize) -> Result<Output, ValueError> {
        let count = mark.arguments.len();
        let text = mark.arguments.get(number.wrapping_sub(1));
        let text = text.ok_or(ValueError::NoSuchMarkArgument { count })?;
        Argument { text, symbol: &|name| self.symbol_seen_from(mark.address, name) }.parse()
    }
}

/// Gives the address of a symbol, if there is one of that name.
type SymbolLookup<'a> = dyn Fn(&str) -> Result<Option<u64>, ValueError> + 'a;

struct Argument<'a> {
    text: &'a str,
    symbol: &'a SymbolLookup<'a>,
}

impl Argument<'_> {
    fn unsupported(&self) -> ValueError {
        ValueError::UnsupportedOperand { operand: self.text.to_owned() }
    }

    fn parse(&self) -> Result<Output, ValueError> {
        let (size, operand) = self.text.split_once('@').unwrap_or(("8", self.text));
        let is_float = size.ends_with('f');
        let size: i8 = size.trim_end_matches('f').parse().map_err(|_| self.unsupported())?;
        let bytes = size.unsigned_abs();
        let kind = match bytes {
            4 if is_float => Kind::Single,
            8 if is_float => Kind::Double,
            1 | 2 | 4 | 8 => Kind::Integer,
            _ => return Err(self.unsupported()),
        };
        let value = if machine::IS_X86 {
            self.x86_operand(operand, bytes)?
        } else {
            self.arm_operand(operand, bytes)?
        };
        Ok(Output { expression: value.bits(0, 8 * u32::from(bytes), size < 0), kind })
    }

    /// Reads `$CONSTANT`, `%REGISTER`, `ADDRESS` or `OFFSET(BASE,INDEX,SCALE)`.
    fn x86_operand(&self, text: &str, bytes: u8) -> Result<LocationExpression, ValueError> {
        let register = |name: &str| {
            name.strip_prefix('%').and_then(machine::register).ok_or_else(|| self.unsupported())
        };
        if let Some(constant) = text.strip_prefix('$') {
            return self.sum(constant);
        }
        if text.starts_with('%') {
            return register(text);
        }
        let indirect = text.strip_suffix(')').and_then(|rest| rest.rsplit_once('('));
        let (offset, inner) = indirect.unwrap_or((text, ""));
        let mut address = self.sum(offset)?;
        let mut parts = inner.split(',');
        // The assembler makes a symbol relative to `%rip`, so that the sum is the symbol's address.
        if let Some(base) = parts.next().filter(|base| !["", "%rip"].contains(base)) {
            address = register(base)?.binary(Arithmetic::Add, address);
        }
        if let Some(index) = parts.next() {
            let scale = parts.next().map_or(Ok(1), str::parse).map_err(|_| self.unsupported())?;
            let scaled = register(index)?.with(Arithmetic::Multiply, scale);
            address = address.binary(Arithmetic::Add, scaled);
        }
        Ok(address.load(bytes))
    }

    /// Reads `CONSTANT`, `REGISTER`, `[BASE,OFFSET]` or `[PAGE,#:lo12:ADDRESS]`.
    fn arm_operand(&self, text: &str, bytes: u8) -> Result<LocationExpression, ValueError> {
        let term = |text| machine::register(text).map_or_else(|| self.sum(text), Ok);
        let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
            return term(text);
        };
        let (base, offset) = inner.split_once(',').unwrap_or((inner, "0"));
        // The register holds the rest of the same address.
        if let Some(address) = offset.strip_prefix("#:lo12:") {
            return Ok(self.sum(address)?.load(bytes));
        }
        Ok(term(base)?.binary(Arithmetic::Add, term(offset)?).load(bytes))
    }

    /// Reads a sum of numbers and symbols, such as `8+table`.
    fn sum(&self, text: &str) -> Result<LocationExpression, ValueError> {
        let mut sum = LocationExpression::Constant(0);
        for term in text.replace('-', "+-").split('+').filter(|term| !term.is_empty()) {
            let number = if term.contains("0x") {
                i128::from_str_radix(&term.replacen("0x", "", 1), 16)
            } else {
                term.parse()
            };
            sum = match number {
                Ok(number) => sum.plus(number as i64),
                Err(_) => {
                    let address = (self.symbol)(term)?.ok_or_else(|| self.unsupported())?;
                    LocationExpression::Address(address).binary(Arithmetic::Add, sum)
                }
            };
        }
        Ok(sum)
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use LocationExpression::{Address, Constant, Register};

    use super::*;

    fn parse(text: &str) -> Result<LocationExpression, ValueError> {
        let symbol = &|name: &str| Ok((name == "table").then_some(0x1000));
        Argument { text, symbol }.parse().map(|output| output.expression)
    }

    #[test]
    fn operands_are_read_as_the_assembler_writes_them() {
        assert_eq!(parse("-4@$-0x10"), Ok(Constant(-16)));
        assert_eq!(parse("8@%rdi"), Ok(Register(5)));
        assert_eq!(parse("4@-20(%rbp)"), Ok(Register(6).plus(-20).load(4)));
        assert_eq!(parse("8@8+table(%rip)"), Ok(Address(0x1008).load(8)));
        assert_eq!(parse("8@table"), Ok(Address(0x1000).load(8)));
        let scaled = Register(0).with(Arithmetic::Multiply, 8);
        assert_eq!(
            parse("8@(%rdx,%rax,8)"),
            Ok(Register(1).binary(Arithmetic::Add, scaled).load(8))
        );
    }

    #[test]
    fn an_operand_that_no_probe_can_read_is_named() {
        for text in ["8f@%xmm0", "16@%rax", "8@%fs:40", "8@absent(%rip)"] {
            assert_eq!(parse(text), Err(ValueError::UnsupportedOperand { operand: text.into() }));
        }
    }
}
