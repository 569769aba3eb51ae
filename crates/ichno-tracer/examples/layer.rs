//! Records what a program already tells the `tracing` crate.

use tracing_subscriber::prelude::*;

fn main() {
    tracing_subscriber::registry().with(ichno_tracer::Layer::new()).init();
    let _request = tracing::info_span!("request", id = 7_u64).entered();
    tracing::warn!(http.status = 503, load = 0.75, "backend is {}", "busy");
}
