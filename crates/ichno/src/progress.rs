//! A progress bar on a terminal, for work that takes long enough to want one.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use ichno_stream::{Reader, Watch};
use indicatif::{ProgressBar, ProgressStyle};

const DELAY: Duration = Duration::from_millis(400);
const INTERVAL: Duration = Duration::from_millis(100);

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn bar() -> MutexGuard<'static, Option<ProgressBar>> {
    BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Shows how far `reader` has come, until [`end`].
pub fn follow(reader: Reader) -> Reader {
    if !io::stderr().is_terminal() {
        return reader;
    }
    let total = reader.catalog().bytes().max(1);
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% of {total_bytes}")
        .expect("it is well formed");
    *bar() = Some(ProgressBar::new(total).with_style(style));
    let watch = Arc::<Watch>::default();
    let reader = reader.watched(watch.clone());
    let _ = thread::Builder::new().spawn(move || {
        thread::sleep(DELAY);
        let show = |bar: &ProgressBar| {
            let done = watch.bytes().saturating_sub(1);
            bar.set_message(if done < total {
                "reading".to_owned()
            } else {
                format!("pass {}", done / total + 1)
            });
            bar.set_position(done % total);
        };
        while bar().as_ref().map(show).is_some() {
            thread::sleep(INTERVAL);
        }
    });
    reader
}

/// Keeps the bar from mixing with what `write` writes.
pub fn without_bar(write: impl FnOnce()) {
    match bar().as_ref().filter(|bar| !bar.message().is_empty()) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

pub fn end() {
    bar().take().filter(|bar| !bar.message().is_empty()).inspect(|bar| bar.finish_and_clear());
}
