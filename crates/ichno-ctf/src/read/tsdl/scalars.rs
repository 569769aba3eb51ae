//! TSDL's integers, floating point numbers, strings and enumerations (CTF 1.8, 4.1 and 4.2.5).

use std::collections::HashMap;

use super::Parser;
use super::lexer::{Token, unescape};
use super::syntax::{Attribute, Attributes};
use super::types::Type;
use crate::limits;
use crate::model::*;
use crate::read::budget::{at_most, check_alignment, check_length};
use crate::read::{Error, Result};

impl Parser<'_> {
    fn type_attributes(&mut self) -> Result<Attributes> {
        let mut attributes = Attributes::new(self.tokens.at);
        self.tokens.expect("{")?;
        while !self.tokens.eat("}") {
            if !self.tokens.eat(";") {
                let name = self.tokens.word()?.to_owned();
                self.tokens.expect("=")?;
                attributes.insert(self.tokens.attribute(name)?)?;
                self.tokens.expect(";")?;
            }
        }
        Ok(attributes)
    }

    fn layout(&self, attributes: &Attributes, length: u32) -> Result<FixedLength> {
        let order = attributes.get("byte_order", Attribute::byte_order)?.flatten();
        let alignment = attributes.get("align", |a| check_alignment(a.unsigned()?, a.at))?;
        let alignment = alignment.unwrap_or(if length.is_multiple_of(8) { 8 } else { 1 });
        Ok(FixedLength::new(length, order.unwrap_or(self.native), alignment))
    }

    pub fn integer(&mut self) -> Result<Type> {
        let attributes = self.type_attributes()?;
        let length = attributes.require("size", |a| check_length(a.unsigned()?, a.at))?;
        let bits = self.layout(&attributes, length)?;
        let signed = attributes.get("signed", Attribute::boolean)?.unwrap_or(false);
        let class = FieldClass::Integer(IntegerClass {
            display_base: attributes.get("base", display_base)?.unwrap_or(10),
            mapped_clock: attributes.get("map", mapped_clock)?,
            ..IntegerClass::new(Some(bits), signed)
        });
        let encoded = attributes.get("encoding", is_encoded)?.unwrap_or(false);
        Ok(Type { class, is_character: encoded && length == 8 && bits.alignment == 8 })
    }

    pub fn floating_point(&mut self) -> Result<FieldClass> {
        let attributes = self.type_attributes()?;
        let digits = |name, limit| {
            attributes.require(name, |a| match a.unsigned()? {
                0 | 1 => Err(a.invalid("at least 2")),
                bits => at_most(bits, limit, name, a.at),
            })
        };
        let exponent = digits("exp_dig", limits::EXPONENT_BITS)?;
        let length = exponent + digits("mant_dig", limits::FLOAT_BITS)?;
        let length = at_most(length, limits::FLOAT_BITS, "length", attributes.at)?;
        let bits = self.layout(&attributes, length as u32)?;
        Ok(FieldClass::Float { bits, exponent_length: exponent as u32 })
    }

    pub fn string(&mut self) -> Result<FieldClass> {
        if self.tokens.token == Token::Symbol("{") {
            self.type_attributes()?.get("encoding", is_encoded)?;
        }
        Ok(FieldClass::String { length: None, encoding: Encoding::Utf8 })
    }

    /// The part after an enumeration's name.
    pub fn enumeration(&mut self) -> Result<FieldClass> {
        let at = self.tokens.at;
        let container =
            if self.tokens.eat(":") { self.specifier(false)? } else { self.named_type("int", at)? };
        let FieldClass::Integer(integer) = container.class else {
            return Err(Error::new(at, "an enumeration must be stored in an integer"));
        };
        self.tokens.expect("{")?;
        let mut mappings: Vec<Mapping> = Vec::new();
        let mut positions = HashMap::new();
        let mut next = 0;
        while !self.tokens.eat("}") {
            let at = self.tokens.at;
            let label: Name = match self.tokens.token {
                Token::Word(word) => word.into(),
                Token::Quoted(text) => unescape(text).into(),
                _ => return Err(self.tokens.expected("a label")),
            };
            self.tokens.advance();
            let low = if self.tokens.eat("=") { self.tokens.integer()? } else { next };
            let high = if self.tokens.eat("...") { self.tokens.integer()? } else { low };
            if low > high {
                return Err(Error::new(at, format!("the range of `{label}` runs backwards")));
            }
            next = high + 1;
            let position = *positions.entry(label.clone()).or_insert(mappings.len());
            if position == mappings.len() {
                mappings.push(Mapping { label, ranges: Vec::new() });
            }
            mappings[position].ranges.push((low, high));
            if self.tokens.token != Token::Symbol("}") {
                self.tokens.expect(",")?;
            }
        }
        if mappings.is_empty() {
            return Err(Error::new(at, "an enumeration needs at least one label"));
        }
        Ok(FieldClass::Integer(IntegerClass { mappings: Some(Mappings::new(mappings)), ..integer }))
    }
}

fn display_base(attribute: &Attribute) -> Result<u8> {
    match &*attribute.spelling() {
        "2" | "binary" | "bin" | "b" => Ok(2),
        "8" | "octal" | "oct" | "o" => Ok(8),
        "10" | "decimal" | "dec" | "d" | "i" | "u" => Ok(10),
        "16" | "hexadecimal" | "hex" | "x" | "p" => Ok(16),
        _ => Err(attribute.invalid("2, 8, 10 or 16")),
    }
}

fn is_encoded(attribute: &Attribute) -> Result<bool> {
    match &*attribute.spelling() {
        "utf8" | "utf-8" | "ascii" => Ok(true),
        "none" => Ok(false),
        _ => Err(attribute.invalid("none, UTF8 or ASCII")),
    }
}

fn mapped_clock(attribute: &Attribute) -> Result<Name> {
    let text = attribute.text()?;
    let name = text.strip_prefix("clock.").and_then(|rest| rest.strip_suffix(".value"));
    name.map(Name::from).ok_or_else(|| attribute.invalid("clock.NAME.value"))
}
