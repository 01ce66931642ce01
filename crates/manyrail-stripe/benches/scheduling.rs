//! What one chunk costs on eight lanes of 400 Gb/s: choosing its lane, finding that no more fits,
//! and recording it and its confirmation. `cargo bench -p manyrail-stripe` prints the median.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::{Duration, Instant};

use manyrail_stripe::{Scheduler, Time};

const RATE: f64 = 50e9;
const CHUNKS: u32 = 200_000;

fn main() {
    let mut scheduler = Scheduler::new();
    (0..8).for_each(|_| _ = scheduler.add_lane(Some(RATE), 1 << 20));
    let (all, mut now, mut in_flight) = (scheduler.all_lanes(), Time::ZERO, VecDeque::new());
    let mut runs = [(); 9].map(|()| {
        let start = Instant::now();
        for _ in 0..CHUNKS {
            while let Some(chunk) = scheduler.next_chunk(now, all, black_box(1 << 30), 0) {
                scheduler.sent(now, chunk.lane, chunk.len);
                in_flight.push_back(chunk);
            }
            let chunk = in_flight.pop_front().unwrap();
            now = now + Duration::from_nanos((chunk.len as f64 * (1e9 / 8.0 / RATE)) as u64);
            scheduler.timed(chunk.lane, Duration::from_micros(10));
            scheduler.delivered(now, chunk.lane, chunk.len);
        }
        start.elapsed() / CHUNKS
    });
    runs.sort();
    println!("scheduling, 8 lanes: {:?} a chunk", runs[4]);
}
