//! An even sample of a series of durations, in their order and in bounded memory.

/// The choice is random, since taking every second one could fall in step with the program.
#[derive(Clone, Debug)]
pub(crate) struct Thinned {
    pub durations: Vec<u64>,
    /// Each duration has had one chance in two to the power of this.
    halvings: u32,
    random: fastrand::Rng,
}

impl Default for Thinned {
    fn default() -> Self {
        Self { durations: Vec::new(), halvings: 0, random: fastrand::Rng::with_seed(0) }
    }
}

impl Thinned {
    pub fn add(&mut self, duration: u64, room: usize) {
        if self.random.u64(..).trailing_zeros() >= self.halvings {
            self.durations.push(duration);
        }
        if self.durations.len() > room {
            self.durations.retain(|_| self.random.bool());
            self.halvings += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sample_is_in_order_and_even() {
        let mut thinned = super::Thinned::default();
        for duration in 0..1_000_000 {
            thinned.add(duration, 10_000);
        }
        let kept = &thinned.durations;
        assert!(kept.is_sorted() && (4_000..=10_000).contains(&kept.len()));
        assert!(kept[kept.len() / 2].abs_diff(500_000) < 20_000);
        let odd = kept.iter().filter(|duration| *duration % 2 == 1).count();
        assert!(odd.abs_diff(kept.len() / 2) < kept.len() / 20);
    }
}
