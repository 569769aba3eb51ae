//! Measures what a hit costs in this process, apart from the values that it captures.

use ichno_capture::patch::{HIT_BYTES, Hook, Request, flag, request, role};
use ichno_ring::sys::monotonic_ns;
use ichno_tracer::internal::{rehearse, without_signals};

use crate::client::Client;
use crate::settings::stamp;
use crate::unseen::unseen;

unsafe extern "C" {
    fn ichno_trial(hook: *const Hook);
}

pub fn measure() {
    let mut numbers = [0; 3];
    without_signals(|| {
        rehearse(|| {
            numbers[0] = thousand_hits_ns(0);
            numbers[1] = thousand_hits_ns(flag::GENERAL);
            numbers[2] = median(|| {
                let first = stamp();
                stamp() - first
            });
        });
    });
    unseen(&mut || {
        let costs = Request { kind: request::COSTS, numbers, name_bytes: 0 };
        // A short program could end before the recorder has read this, so it waits for the answer.
        // Without the recorder, nobody wants to know.
        let _ = Client::open().and_then(|client| client.ask(costs, &[]));
    });
}

fn thousand_hits_ns(flags: u16) -> u64 {
    const HITS: u64 = 200;
    let flags = flags | flag::REPORTED | flag::TRIAL;
    let hook = Hook { role: role::ENTRY, size: HIT_BYTES as u32, flags, ..Hook::default() };
    let round = median(|| {
        let start = monotonic_ns();
        for _ in 0..HITS {
            // SAFETY: the hook has no steps and no stub, so nothing around it is read.
            unsafe { ichno_trial(&raw const hook) };
        }
        monotonic_ns() - start
    });
    round * 1000 / HITS
}

fn median(mut measure: impl FnMut() -> u64) -> u64 {
    let mut results = [(); 9].map(|()| measure());
    results.sort_unstable();
    results[results.len() / 2]
}
