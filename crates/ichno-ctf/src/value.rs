//! Values that own their data.

use num_bigint::{BigInt, BigUint};

/// A field's value; its names and labels are in its class.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Integer(i128),
    WideInteger(BigInt),
    Boolean(bool),
    Float(f64),
    WideFloat(WideFloat),
    Text(String),
    Blob(Vec<u8>),
    Structure(Vec<Value>),
    Array(Vec<Value>),
    Optional(Option<Box<Value>>),
    /// The option's index, and its value.
    Variant(usize, Box<Value>),
}

/// A finite number that no `f64` equals: ± `significand` × 2^`exponent`.
#[derive(Clone, Debug, PartialEq)]
pub struct WideFloat {
    pub negative: bool,
    significand: BigUint,
    exponent: i64,
    /// The significand's length in its format.
    precision: u32,
}

impl WideFloat {
    /// Decodes IEEE 754 `bits`. The error is the value, where an `f64` holds it exactly.
    pub(crate) fn decode(bits: &BigUint, length: u32, exponent_length: u32) -> Result<Self, f64> {
        let fraction_length = length - exponent_length - 1;
        let negative = bits.bit(u64::from(length) - 1);
        let signed = |value: f64| if negative { -value } else { value };
        let all_ones = (1_i64 << exponent_length) - 1;
        let biased = (bits >> fraction_length).iter_u32_digits().next().unwrap_or(0);
        let biased = i64::from(biased) & all_ones;
        let mut significand = bits & ((BigUint::from(1_u8) << fraction_length) - 1_u8);
        if biased == all_ones {
            return Err(signed(if significand.bits() == 0 { f64::INFINITY } else { f64::NAN }));
        }
        significand.set_bit(fraction_length.into(), biased != 0);
        let Some(zeros) = significand.trailing_zeros() else { return Err(signed(0.0)) };
        significand >>= zeros;
        let exponent = biased.max(1) - all_ones / 2 - i64::from(fraction_length) + zeros as i64;
        let bit_count = significand.bits() as i64;
        match u64::try_from(&significand) {
            Ok(small) if bit_count <= 53 && exponent >= -1074 && exponent + bit_count <= 1024 => {
                // In two steps, since 2^-1074 is no normal number.
                let power = |exponent: i64| f64::from_bits(((exponent + 1023) as u64) << 52);
                Err(signed(small as f64 * power(exponent / 2) * power(exponent - exponent / 2)))
            }
            _ => Ok(Self { negative, significand, exponent, precision: fraction_length + 1 }),
        }
    }

    /// The first `count` decimal digits, rounded half to even, and the first one's power of ten.
    pub fn digits(&self, count: usize) -> (String, i64) {
        let magnitude = self.exponent + self.significand.bits() as i64 - 1;
        // log10(2), rounded so that the estimate is never too high.
        let mut power = (magnitude as f64 * std::f64::consts::LOG10_2 - 1e-6).floor() as i64;
        loop {
            let scale = count as i64 - 1 - power;
            let factor = |twos: i64, tens: i64| {
                BigUint::from(10_u8).pow(tens.max(0) as u32) << twos.max(0) as u64
            };
            let numerator = &self.significand * factor(self.exponent, scale);
            let denominator = factor(-self.exponent, -scale);
            let quotient = &numerator / &denominator;
            let twice_rest = (&numerator % &denominator) << 1;
            let up = twice_rest > denominator || (twice_rest == denominator && quotient.bit(0));
            let digits = (quotient + u8::from(up)).to_string();
            if digits.len() == count {
                return (digits, power);
            }
            power += 1;
        }
    }

    /// Scientific notation, with enough digits to give the same value in the number's own format.
    pub fn to_decimal(&self) -> String {
        let (digits, power) = self.digits(self.precision as usize * 302 / 1000 + 2);
        format!("{}{}.{}e{power}", if self.negative { "-" } else { "" }, &digits[..1], &digits[1..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bits: u128, length: u32, exponent_length: u32) -> Result<WideFloat, f64> {
        WideFloat::decode(&bits.into(), length, exponent_length)
    }

    #[test]
    fn half_precision_is_exact() {
        assert_eq!(decode(0x3555, 16, 5), Err(0.333251953125));
        assert_eq!(decode(0x8001, 16, 5), Err(-(2f64.powi(-24))));
        assert_eq!(decode(0x7C00, 16, 5), Err(f64::INFINITY));
    }

    #[test]
    fn doubles_decode_to_themselves() {
        for value in [0.1, f64::MAX, f64::MIN_POSITIVE, 5e-324, -3.5] {
            assert_eq!(decode(value.to_bits().into(), 64, 11), Err(value));
        }
    }

    #[test]
    fn quadruple_precision_keeps_its_digits() {
        let third = decode(0x3FFD_5555_5555_5555_5555_5555_5555_5555, 128, 15).unwrap();
        assert_eq!(third.digits(6), ("333333".to_owned(), -1));
        assert_eq!(third.to_decimal(), "3.33333333333333333333333333333333317e-1");
        let largest = decode(0x7FFE_FFFF_FFFF_FFFF_FFFF_FFFF_FFFF_FFFF, 128, 15).unwrap();
        assert_eq!(largest.digits(6), ("118973".to_owned(), 4932));
    }
}
