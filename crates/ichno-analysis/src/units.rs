//! Quantities as people read them.

/// With three significant digits, as in `1.02 ms`.
pub fn duration(ns: impl Into<u128>) -> String {
    scaled(ns.into(), 1_000, &["ns", "µs", "ms", "s"])
}

pub fn signed_duration(ns: i128) -> String {
    format!("{}{}", if ns < 0 { '-' } else { '+' }, duration(ns.unsigned_abs()))
}

pub fn bytes(count: u64) -> String {
    scaled(count.into(), 1_024, &["B", "KiB", "MiB", "GiB", "TiB"])
}

fn scaled(amount: u128, step: u128, units: &[&str]) -> String {
    if amount < 1_000 {
        return format!("{amount} {}", units[0]);
    }
    let mut size = 1;
    for unit in &units[1..] {
        size *= step;
        for (decimals, factor) in [(2, 100), (1, 10), (0, 1)] {
            let digits = (amount.saturating_mul(factor).saturating_add(size / 2)) / size;
            if digits < 1_000 && decimals == 0 {
                return format!("{digits} {unit}");
            } else if digits < 1_000 {
                return format!("{}.{:0decimals$} {unit}", digits / factor, digits % factor);
            }
        }
    }
    format!("{} {}", grouped(amount.saturating_add(size / 2) / size), units[units.len() - 1])
}

pub fn grouped(number: impl Into<u128>) -> String {
    match number.into() {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", grouped(large / 1000), large % 1000),
    }
}

pub fn counted(count: impl Into<u128>, noun: &str) -> String {
    let count = count.into();
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_digits_are_kept_and_rounding_can_reach_the_next_unit() {
        let shown =
            [0_u64, 999, 1_000, 1_021_076, 99_960, 999_500, 7_200_400_000_000].map(duration);
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 µs", "1.02 ms", "100 µs", "1.00 ms", "7,200 s"]);
        assert_eq!([1_000, 1_536, 5 << 30].map(bytes), ["0.98 KiB", "1.50 KiB", "5.00 GiB"]);
    }
}
