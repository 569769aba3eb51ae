//! A control loop that records a span for each cycle, and every kind of field.

use ichno_tracer::{Bytes, Hex, event, labels, span};

#[derive(Clone, Copy)]
enum State {
    Fault = -1,
    Moving = 1,
}
labels!(State { Fault, Moving });

fn main() {
    let sensor = String::from("lidar");
    for cycle in 0..2_u32 {
        let _cycle = span!("robot:cycle", number: u32 = cycle);
        let distances: Vec<f64> = (0..=cycle).map(|n| 0.1 + f64::from(n)).collect();
        event!("robot:scan", sensor: str = sensor, pose: [f32; 2] = [1.5, -2.0], distances: [f64] = distances);
        event!(Debug, "robot:motor", state: State = State::Moving, r#loop: bool = true);
    }
    event!(Error, "robot:fault", state: State = State::Fault, code: Hex<u16> = Hex(0x1F), reply: Bytes = Bytes(b"\x01\xFF"));
}
