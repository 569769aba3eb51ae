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

    /// One sample of all the series. Each is thinned as far as the thinnest, or a short series would
    /// outweigh a long one.
    pub fn pooled<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> Vec<u64> {
        let most = all.clone().map(|own| own.halvings).max().unwrap_or(0);
        let mut random = fastrand::Rng::with_seed(0);
        let mut pool = Vec::new();
        for own in all {
            let more = most - own.halvings;
            pool.extend(own.durations.iter().filter(|_| random.u64(..).trailing_zeros() >= more));
        }
        pool
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pool_weighs_each_series_by_its_length() {
        let series = [(1, 900_000), (2, 9_000)].map(|(duration, count)| {
            let mut thinned = super::Thinned::default();
            for _ in 0..count {
                thinned.add(duration, 10_000);
            }
            thinned
        });
        let pool = super::Thinned::pooled(series.iter());
        let short = pool.iter().filter(|&&duration| duration == 2).count();
        assert!((pool.len() / 200..pool.len() / 50).contains(&short), "{short} of {}", pool.len());
    }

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
