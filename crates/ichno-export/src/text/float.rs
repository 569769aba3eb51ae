//! C's `%g`: six significant digits, correctly rounded, without trailing zeros.

use ichno_ctf::WideFloat;

use crate::buffer::{Cursor, eight_digits};

/// Every power of ten that a double holds exactly.
const POWERS: [f64; 23] = {
    let mut powers = [1.0; 23];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10.0;
        index += 1;
    }
    powers
};

#[inline(never)]
pub(super) fn write(out: &mut Cursor<'_>, value: f64) {
    out.put(b"-", usize::from(value.is_sign_negative()));
    let value = value.abs();
    match quick_digits(value) {
        Some((digits, power)) => lay_out(out, digits, power),
        None if value == 0.0 => out.push(b"0"),
        None => write_exactly(out, value),
    }
}

#[cold]
fn write_exactly(out: &mut Cursor<'_>, value: f64) {
    let text = format!("{value:.5e}");
    let parsed = text.split_once('e').and_then(|(digits, power)| {
        Some((digits.replace('.', "").parse().ok()?, power.parse().ok()?))
    });
    match parsed {
        Some((digits, power)) => lay_out(out, digits, power),
        None => out.push(if value.is_nan() { b"nan" } else { b"inf" }),
    }
}

pub(super) fn write_wide(out: &mut Cursor<'_>, value: &WideFloat) {
    out.put(b"-", usize::from(value.negative));
    let (digits, power) = value.digits(6);
    lay_out(out, digits.parse().unwrap_or_default(), power);
}

/// Six digits and the first one's power of ten, unless one rounding error could change them.
#[inline(always)]
fn quick_digits(value: f64) -> Option<(u32, i64)> {
    // log10(2) is 1233 / 4096, so this is the power of ten or one less.
    let estimate = (((value.to_bits() >> 52) as i64 - 1023) * 1233) >> 12;
    let scale = |power: i64| {
        let factor = *POWERS.get((5 - power).unsigned_abs() as usize)?;
        Some(if power <= 5 { value * factor } else { value / factor })
    };
    let power = estimate + i64::from(scale(estimate)? >= 1e6);
    let scaled = scale(power)?;
    let digits = (scaled + 0.5) as i64;
    let is_clear = (scaled - digits as f64).abs() < 0.499_999;
    (is_clear && scaled >= 1e5 && digits < 1_000_000).then_some((digits as u32, power))
}

#[inline(always)]
fn lay_out(out: &mut Cursor<'_>, digits: u32, power: i64) {
    let values = eight_digits(digits) >> 16;
    let significant = 8 - values.leading_zeros() as usize / 8;
    let text = values | u64::from_le_bytes(*b"000000\0\0");
    let whole = match power {
        0..6 => power as usize + 1,
        -4..0 => {
            out.put(b"0.000", (1 - power) as usize);
            return out.put(&text.to_le_bytes(), significant);
        }
        _ => 1,
    };
    out.put(&text.to_le_bytes(), whole);
    let fraction = (text >> (8 * whole) << 8 | u64::from(b'.')).to_le_bytes();
    out.put(&fraction, if significant > whole { significant - whole + 1 } else { 0 });
    if !(0..6).contains(&power) {
        out.put(if power < 0 { b"e-0" } else { b"e+0" }, if power.abs() < 10 { 3 } else { 2 });
        out.unsigned(power.unsigned_abs());
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::buffer::Buffer;

    fn check(value: f64) {
        let mut expected = [0_u8; 32];
        // SAFETY: the size is the buffer's, and `%g` takes one double.
        let length =
            unsafe { libc::snprintf(expected.as_mut_ptr().cast(), 32, c"%g".as_ptr(), value) };
        let mut out = Buffer::default();
        out.short(|out| write(out, value));
        assert_eq!(str::from_utf8(out.as_bytes()), str::from_utf8(&expected[..length as usize]));
    }

    #[test]
    fn edges_match_c() {
        let edges = [0.0, 1.0, 0.5, 999_999.5, 999_999.4, 1e5, 1e6, 1e-4, 9.999_995e-5, 1e-5, 1e22];
        let extremes = [100_000.5, 100_001.5, f64::MAX, 5e-324, f64::INFINITY, f64::NAN];
        for value in edges.into_iter().chain(extremes) {
            for near in [value, -value, value.next_down(), value.next_up()] {
                check(near);
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(50_000))]

        #[test]
        fn any_double_matches_c(bits: u64, digits in 0..20_000_000, power in -25..25) {
            check(f64::from_bits(bits));
            check(f64::from(digits) * 10_f64.powi(power));
            check(f64::from(digits) / 64.0);
        }
    }
}
