//! `ticks THREADS COUNT`: each thread records `example:tick { seq }` COUNT times, from 0.

use std::process::ExitCode;
use std::thread;

fn main() -> ExitCode {
    let numbers: Result<Vec<u32>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let Ok(&[threads, count]) = numbers.as_deref() else {
        eprintln!("usage: ticks THREADS COUNT");
        return ExitCode::from(2);
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                for seq in 0..count {
                    ichno_tracer::event!("example:tick", seq: u32 = seq);
                }
            });
        }
    });
    ExitCode::SUCCESS
}
