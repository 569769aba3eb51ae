//! Random field classes, and random values that fit them.

use std::collections::HashMap;

use fastrand::Rng;
use ichno_ctf::Value;
use ichno_ctf::model::*;
use num_bigint::BigInt;

pub struct Random {
    pub rng: Rng,
    version: Version,
    pub order: ByteOrder,
    /// Only whole bytes, as LTTng writes them, which the quick paths take.
    plain: bool,
    names: usize,
    /// Keys that later scopes may name.
    pub shared_keys: Vec<FieldLocation>,
    key_values: HashMap<Name, i128>,
}

impl Random {
    pub fn new(seed: u64, version: Version) -> Self {
        let mut rng = Rng::with_seed(seed);
        let order = if rng.u8(..3) == 0 { ByteOrder::Big } else { ByteOrder::Little };
        let plain = rng.bool();
        Self {
            rng,
            version,
            order,
            plain,
            names: 0,
            shared_keys: vec![],
            key_values: HashMap::new(),
        }
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn layout(&mut self, length: u32) -> FixedLength {
        let alignment = if self.plain {
            8 << self.rng.u8(..12).saturating_sub(8)
        } else {
            1 << self.rng.u8(..7)
        };
        let mut bits = FixedLength::new(length, self.order, alignment);
        // Byte orders may differ only where no byte is shared.
        if alignment >= 8 && length.is_multiple_of(8) && self.rng.u8(..6) == 0 {
            bits.byte_order = if self.rng.bool() { ByteOrder::Big } else { ByteOrder::Little };
        }
        bits.reversed = self.version == Version::Ctf2 && !self.plain && self.rng.u8(..5) == 0;
        bits
    }

    fn any_layout(&mut self) -> FixedLength {
        let length = match self.rng.u8(..10) {
            _ if self.plain => 8 << self.rng.u8(..4),
            0 => self.rng.u32(65..200),
            _ => self.rng.u32(1..=64),
        };
        self.layout(length)
    }

    /// An enumeration of the values 0 to 3, which can be a length or any selector.
    fn key(&mut self) -> Member {
        let mapping = |n| Mapping { label: format!("o{n}").into(), ranges: vec![(n, n)] };
        let length = if self.plain { 16 } else { self.rng.u32(2..80) };
        let variable = self.version == Version::Ctf2 && self.rng.u8(..6) == 0;
        let mut class = IntegerClass::new((!variable).then(|| self.layout(length)), false);
        class.mappings = Some(Mappings::new((0..4).map(mapping).collect()));
        Member::new(&self.name("key"), FieldClass::Integer(class))
    }

    pub fn root(&mut self, scope: Scope) -> FieldClass {
        let mut keys = self.shared_keys.clone();
        let root = self.structure(0, &mut keys);
        if scope < Scope::SpecificContext {
            let own = root.members().iter().filter(|member| member.name.starts_with("key"));
            self.shared_keys
                .extend(own.map(|key| FieldLocation::new(scope, vec![key.name.clone()])));
        }
        root
    }

    fn structure(&mut self, depth: usize, outer: &mut [FieldLocation]) -> FieldClass {
        let mut keys = outer.to_vec();
        for key in &mut keys {
            if let Origin::Enclosing(up) = &mut key.origin {
                *up += 1;
            }
        }
        let mut members = Vec::new();
        for _ in 0..self.rng.u8(..7) {
            if self.rng.u8(..4) == 0 {
                let key = self.key();
                let mut location = FieldLocation::new(Scope::Payload, vec![key.name.clone()]);
                location.origin = Origin::Enclosing(0);
                keys.push(location);
                members.push(key);
            }
            members.push(Member::new(&self.name("f"), self.class(depth + 1, &mut keys)));
        }
        let minimum_alignment = if self.rng.u8(..4) == 0 { 1 << self.rng.u8(..8) } else { 1 };
        FieldClass::Structure { members, minimum_alignment }
    }

    fn class(&mut self, depth: usize, keys: &mut [FieldLocation]) -> FieldClass {
        let key = if self.rng.bool() { keys.last() } else { self.rng.choice(keys.iter()) }.cloned();
        let length = match key.clone().filter(|_| self.rng.bool()) {
            Some(key) => Length::Dynamic(key),
            None => Length::Static(self.rng.u64(..5)),
        };
        let kinds = if self.version == Version::Ctf2 { 14 } else { 8 };
        match (self.rng.u8(..kinds), key) {
            (0, _) => {
                let (length, exponent_length) = if self.rng.bool() { (32, 8) } else { (64, 11) };
                FieldClass::Float { bits: self.layout(length), exponent_length }
            }
            (1, _) => FieldClass::String {
                length: self.rng.bool().then_some(length),
                encoding: Encoding::Utf8,
            },
            (2, _) if depth < 4 => self.structure(depth, keys),
            (3 | 4, _) if depth < 4 => {
                let element = self.class(depth + 1, keys).into();
                let own = self.version == Version::Ctf2 && self.rng.u8(..4) == 0;
                FieldClass::Array {
                    element,
                    length,
                    minimum_alignment: if own { 32 } else { 1 },
                    cast_from: None,
                }
            }
            (5, Some(selector)) if depth < 4 => {
                let option = |n| VariantOption {
                    member: Member::new(&format!("o{n}"), self.class(depth + 2, keys)),
                    ranges: vec![(n, n)],
                };
                FieldClass::Variant { options: (0..4).map(option).collect(), selector }
            }
            (8, Some(selector)) if depth < 4 => {
                let field = self.class(depth + 1, keys).into();
                FieldClass::Optional { field, selector, ranges: Some(vec![(1, 2)]) }
            }
            (9, _) => FieldClass::Boolean(self.any_layout()),
            (10, _) => FieldClass::BitArray { bits: self.any_layout(), flags: None },
            (11, _) => FieldClass::Integer(IntegerClass::new(None, self.rng.bool())),
            (12, _) => FieldClass::Blob { length, is_uuid: false },
            (13, _) => FieldClass::String {
                length: None,
                encoding: Encoding::NAMES[self.rng.usize(..5)].1,
            },
            _ => FieldClass::Integer(IntegerClass::new(Some(self.any_layout()), self.rng.bool())),
        }
    }

    fn integer(&mut self, length: u32, signed: bool) -> Value {
        let mut number = BigInt::ZERO;
        for bit in 0..length {
            number.set_bit(bit.into(), self.rng.bool());
        }
        if signed {
            number -= BigInt::from(1) << (length - 1);
        }
        i128::try_from(&number).map_or(Value::WideInteger(number), Value::Integer)
    }

    fn count(&self, length: &Length) -> usize {
        match length {
            Length::Static(count) => *count as usize,
            Length::Dynamic(key) => self.key_values[&key.path[0]] as usize,
        }
    }

    pub fn value(&mut self, class: &FieldClass) -> Value {
        match class {
            FieldClass::Integer(integer) => {
                let length = integer.bits.map_or(self.rng.u32(1..150), |bits| bits.length);
                self.integer(length, integer.signed)
            }
            FieldClass::BitArray { bits, .. } => self.integer(bits.length, false),
            FieldClass::Boolean(_) => Value::Boolean(self.rng.bool()),
            FieldClass::Float { bits, .. } if bits.length == 32 => {
                Value::Float((self.rng.f32() - 0.5).into())
            }
            FieldClass::Float { .. } => Value::Float(self.rng.f64() * 1e200),
            FieldClass::String { length: Some(length), .. } => {
                Value::Text((0..self.count(length)).map(|_| self.rng.alphanumeric()).collect())
            }
            FieldClass::String { .. } => {
                Value::Text((0..self.rng.u8(..12)).map(|_| self.rng.char('\x01'..)).collect())
            }
            FieldClass::Blob { length, .. } => {
                Value::Blob((0..self.count(length)).map(|_| self.rng.u8(..)).collect())
            }
            FieldClass::Structure { members, .. } => {
                let member = |member: &Member| match member.name.starts_with("key") {
                    true => Value::Integer(
                        *self
                            .key_values
                            .entry(member.name.clone())
                            .insert_entry(self.rng.i128(0..4))
                            .get(),
                    ),
                    false => self.value(&member.class),
                };
                Value::Structure(members.iter().map(member).collect())
            }
            FieldClass::Array { element, length, .. } => {
                Value::Array((0..self.count(length)).map(|_| self.value(element)).collect())
            }
            FieldClass::Optional { field, selector, .. } => {
                let present = matches!(self.key_values[&selector.path[0]], 1 | 2);
                Value::Optional(present.then(|| self.value(field).into()))
            }
            FieldClass::Variant { options, selector } => {
                let index = self.key_values[&selector.path[0]] as usize;
                Value::Variant(index, self.value(&options[index].member.class).into())
            }
        }
    }
}

pub fn trace_class(random: &mut Random) -> TraceClass {
    let (id, time, alignment) =
        [(5, 27, 1), (16, 32, 8), (8, 64, 8), (16, 32, 16)][random.rng.usize(..4)];
    let field = |name, length, role| {
        let bits = Some(FixedLength::new(length, random.order, alignment));
        Member::new(
            name,
            FieldClass::Integer(IntegerClass {
                roles: vec![role],
                ..IntegerClass::new(bits, false)
            }),
        )
    };
    let members =
        vec![field("id", id, Role::EventRecordClassId), field("timestamp", time, Role::Timestamp)];
    let stream = DataStreamClass {
        id: 0,
        clock: Some(0),
        packet_context: random.rng.bool().then(|| random.root(Scope::PacketContext)),
        event_header: Some(FieldClass::Structure { members, minimum_alignment: 8 }),
        common_context: random.rng.bool().then(|| random.root(Scope::CommonContext)),
    };
    let event = |id| EventRecordClass {
        id,
        specific_context: (random.rng.u8(..4) == 0).then(|| random.root(Scope::SpecificContext)),
        payload: Some(random.root(Scope::Payload)),
        ..Default::default()
    };
    let events = (0..3).map(event).collect();
    TraceClass {
        clocks: vec![ClockClass::new("c")],
        streams: vec![stream],
        events,
        ..Default::default()
    }
}
