//! The messages from one host to another, reduced to those that can decide anything.

/// The times at which a message was sent and received, each by its own host's clock.
pub(super) type Message = (i64, i64);

/// Clocks are corrected by straight lines. So a message that lies above the line between two
/// others is never the first to arrive too early, and only the lower convex hull is kept.
#[derive(Clone, Debug, Default)]
pub(super) struct Hull {
    pub messages: Vec<Message>,
    pub count: u64,
    /// Its length after the last reduction.
    reduced: usize,
}

impl Hull {
    pub fn add(&mut self, message: Message) {
        self.messages.push(message);
        self.count += 1;
        if self.messages.len() > 2 * self.reduced + 1024 {
            self.reduce();
        }
    }

    pub fn reduce(&mut self) {
        self.messages.sort_unstable();
        let mut hull: Vec<Message> = Vec::new();
        for &next in &self.messages {
            while let [.., first, middle] = hull[..]
                && !is_below(first, middle, next)
            {
                hull.pop();
            }
            hull.push(next);
        }
        self.reduced = hull.len();
        self.messages = hull;
    }
}

/// Whether `middle` lies below the line between the others.
fn is_below(first: Message, middle: Message, last: Message) -> bool {
    let from_first = |(x, y): Message| {
        (i128::from(x) - i128::from(first.0), i128::from(y) - i128::from(first.1))
    };
    let middle = from_first(middle);
    let last = from_first(last);
    middle.1.saturating_mul(last.0) < last.1.saturating_mul(middle.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fastest_messages_and_both_ends_are_kept() {
        let mut hull = Hull::default();
        for message in [(0, 50), (100, 180), (200, 210), (300, 390), (400, 460)] {
            hull.add(message);
        }
        hull.reduce();
        assert_eq!((hull.messages, hull.count), (vec![(0, 50), (200, 210), (400, 460)], 5));
    }
}
