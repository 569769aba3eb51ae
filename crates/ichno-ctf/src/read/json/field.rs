//! CTF 2's field classes.

use std::collections::{HashMap, HashSet};

use super::node::{Json, Node, Object};
use crate::limits;
use crate::model::*;
use crate::read::budget::{Budget, at_most, check_alignment, check_depth, check_length};
use crate::read::{Error, Result};

pub(super) struct FieldParser {
    pub aliases: HashMap<String, FieldClass>,
    pub budget: Budget,
}

impl FieldParser {
    pub fn parse(&mut self, node: &Node<'_>, depth: usize) -> Result<FieldClass> {
        check_depth(depth, node.at)?;
        if let Json::String(name) = &node.value {
            let unknown = || Error::new(node.at, format!("no earlier alias is named `{name}`"));
            return self.budget.copy(
                self.aliases.get(&**name).ok_or_else(unknown)?,
                depth,
                node.at,
            );
        }
        node.object(|object| {
            object.attributes()?;
            let (kind, at) = object.require("type", |node| Ok((node.text()?, node.at)))?;
            match kind {
                "structure" => self.structure(object, depth + 1),
                "static-length-array" | "dynamic-length-array" => Ok(FieldClass::Array {
                    cast_from: None,
                    element: self.inner(object, "element-field-class", depth + 1)?.into(),
                    length: length(object, kind)?,
                    minimum_alignment: alignment(object, "minimum-alignment")?,
                }),
                "optional" => Ok(FieldClass::Optional {
                    field: self.inner(object, "field-class", depth + 1)?.into(),
                    selector: object.require("selector-field-location", location)?,
                    ranges: object.get("selector-field-ranges", |node| ranges(node, true))?,
                }),
                "variant" => self.variant(object, depth + 1),
                _ => scalar(object, kind, at),
            }
        })
    }

    fn inner(&mut self, object: &mut Object<'_>, name: &str, depth: usize) -> Result<FieldClass> {
        object.require(name, |node| self.parse(node, depth))
    }

    fn structure(&mut self, object: &mut Object<'_>, depth: usize) -> Result<FieldClass> {
        let mut members = Vec::new();
        let mut names = HashSet::new();
        for node in object.get("member-classes", Node::array)?.unwrap_or_default() {
            members.push(node.object(|member| {
                member.attributes()?;
                let name = member.require("name", Node::text)?;
                if !names.insert(name) {
                    return Err(Error::new(node.at, format!("two members are named `{name}`")));
                }
                Ok(Member::new(name, self.inner(member, "field-class", depth)?))
            })?);
        }
        let minimum_alignment = alignment(object, "minimum-alignment")?;
        Ok(FieldClass::Structure { members, minimum_alignment })
    }

    fn variant(&mut self, object: &mut Object<'_>, depth: usize) -> Result<FieldClass> {
        let mut options = Vec::new();
        for node in object.require("options", non_empty)? {
            options.push(node.object(|option| {
                option.attributes()?;
                let name = option.get("name", Node::text)?.unwrap_or_default();
                Ok(VariantOption {
                    member: Member::new(name, self.inner(option, "field-class", depth)?),
                    ranges: option.require("selector-field-ranges", |node| ranges(node, true))?,
                })
            })?);
        }
        let selector = object.require("selector-field-location", location)?;
        Ok(FieldClass::Variant { options, selector })
    }
}

fn scalar(object: &mut Object<'_>, kind: &str, at: usize) -> Result<FieldClass> {
    Ok(match kind {
        "fixed-length-bit-array" => FieldClass::BitArray { bits: layout(object)?, flags: None },
        "fixed-length-bit-map" => {
            let flags = object.require("flags", |node| {
                mappings(node, false)?.ok_or_else(|| node.expected("at least one flag"))
            })?;
            FieldClass::BitArray { bits: layout(object)?, flags: Some(flags) }
        }
        "fixed-length-boolean" => FieldClass::Boolean(layout(object)?),
        "fixed-length-unsigned-integer" | "fixed-length-signed-integer" => {
            let bits = layout(object)?;
            integer(object, Some(bits), kind)?
        }
        "variable-length-unsigned-integer" | "variable-length-signed-integer" => {
            integer(object, None, kind)?
        }
        "fixed-length-floating-point-number" => {
            let bits = layout(object)?;
            // IEEE 754's binary interchange formats.
            let exponent_length =
                match at_most(bits.length.into(), limits::FLOAT_BITS, "length", at)? {
                    16 => 5,
                    32 => 8,
                    64 => 11,
                    128 => 15,
                    160 => 16,
                    192 => 17,
                    224 => 18,
                    256 => 19,
                    other => return Err(Error::new(at, format!("no float has {other} bits"))),
                };
            FieldClass::Float { bits, exponent_length }
        }
        "null-terminated-string" => {
            FieldClass::String { length: None, encoding: encoding(object)? }
        }
        "static-length-string" | "dynamic-length-string" => {
            FieldClass::String { length: Some(length(object, kind)?), encoding: encoding(object)? }
        }
        "static-length-blob" | "dynamic-length-blob" => {
            object.get("media-type", Node::text)?;
            let length = length(object, kind)?;
            let is_uuid = !roles(object, &[("metadata-stream-uuid", ())])?.is_empty();
            if is_uuid && length != Length::Static(16) {
                return Err(Error::new(at, "a UUID has 16 bytes"));
            }
            FieldClass::Blob { length, is_uuid }
        }
        _ => return Err(Error::new(at, format!("`{kind}` is no field class type"))),
    })
}

fn layout(object: &mut Object<'_>) -> Result<FixedLength> {
    let length = object.require("length", |node| check_length(node.unsigned()?, node.at))?;
    let orders = [("little-endian", ByteOrder::Little), ("big-endian", ByteOrder::Big)];
    let byte_order = object.require("byte-order", |node| node.one_of(&orders))?;
    let implied_by = [("first-to-last", ByteOrder::Little), ("last-to-first", ByteOrder::Big)];
    let bit_order = object.get("bit-order", |node| node.one_of(&implied_by))?;
    let reversed = bit_order.is_some_and(|order| order != byte_order);
    Ok(FixedLength { length, byte_order, reversed, alignment: alignment(object, "alignment")? })
}

fn integer(object: &mut Object<'_>, bits: Option<FixedLength>, kind: &str) -> Result<FieldClass> {
    let mut class = IntegerClass::new(bits, !kind.contains("unsigned"));
    let base = object.get("preferred-display-base", |node| match node.unsigned()? {
        base @ (2 | 8 | 10 | 16) => Ok(base as u8),
        _ => Err(node.expected("2, 8, 10 or 16")),
    })?;
    class.display_base = base.unwrap_or(10);
    class.mappings = object.get("mappings", |node| mappings(node, class.signed))?.flatten();
    if !class.signed {
        class.roles = roles(object, &Role::ALL.map(|role| (role.json_name(), role)))?;
    }
    Ok(FieldClass::Integer(class))
}

fn roles<T: Copy + PartialEq>(object: &mut Object<'_>, known: &[(&str, T)]) -> Result<Vec<T>> {
    let mut roles = Vec::new();
    for node in object.get("roles", Node::array)?.unwrap_or_default() {
        let role = node.one_of(known)?;
        if !roles.contains(&role) {
            roles.push(role);
        }
    }
    Ok(roles)
}

fn alignment(object: &mut Object<'_>, name: &str) -> Result<u64> {
    Ok(object.get(name, |node| check_alignment(node.unsigned()?, node.at))?.unwrap_or(1))
}

fn encoding(object: &mut Object<'_>) -> Result<Encoding> {
    Ok(object.get("encoding", |node| node.one_of(&Encoding::NAMES))?.unwrap_or(Encoding::Utf8))
}

fn length(object: &mut Object<'_>, kind: &str) -> Result<Length> {
    if kind.starts_with("static") {
        object.require("length", Node::unsigned).map(Length::Static)
    } else {
        object.require("length-field-location", location).map(Length::Dynamic)
    }
}

fn non_empty<'n>(node: &'n Node<'n>) -> Result<&'n [Node<'n>]> {
    Some(node.array()?).filter(|all| !all.is_empty()).ok_or_else(|| node.expected("an element"))
}

fn mappings(node: &Node<'_>, signed: bool) -> Result<Option<Mappings>> {
    let entries = node.entries()?.iter();
    let all = entries
        .map(|(label, node)| Ok(Mapping { label: (**label).into(), ranges: ranges(node, signed)? }))
        .collect::<Result<Vec<_>>>()?;
    Ok((!all.is_empty()).then(|| Mappings::new(all)))
}

fn ranges(node: &Node<'_>, signed: bool) -> Result<Vec<Range>> {
    let bound =
        |node: &Node<'_>| if signed { node.integer() } else { node.unsigned().map(i128::from) };
    let range = |node: &Node<'_>| match node.array()? {
        [low, high] if bound(low)? <= bound(high)? => Ok((bound(low)?, bound(high)?)),
        _ => Err(node.expected("a range: two integers, the lower first")),
    };
    non_empty(node)?.iter().map(range).collect()
}

fn location(node: &Node<'_>) -> Result<FieldLocation> {
    node.object(|object| {
        let scopes = Scope::ALL.map(|scope| (scope.json_name(), scope));
        let scope = object.get("origin", |node| node.one_of(&scopes))?;
        let elements = object.require("path", non_empty)?;
        let mut up = 0;
        let mut path = Vec::new();
        for element in elements {
            match element.value {
                Json::Null => up += usize::from(path.pop().is_none()),
                _ => path.push(element.text()?.into()),
            }
        }
        if elements.last().is_some_and(|last| matches!(last.value, Json::Null)) {
            return Err(node.expected("a path that ends with a name"));
        }
        if scope.is_some() && up > 0 {
            return Err(node.expected("a path that stays inside its origin"));
        }
        let origin = scope.map_or(Origin::Enclosing(up), Origin::Scope);
        Ok(FieldLocation { origin, path, at: node.at })
    })
}
