//! Only the scheduler: `manyrail-stripe` spreads a message over connections that are your own.
//!
//! Two loopback connections lead to receivers of unequal speed. The scheduler is told nothing of
//! that, and learns it from their confirmations.
//!
//! ```text
//! cargo run --example scheduler
//! ```

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use manyrail_stripe::{Scheduler, Time};

/// Bytes a second that each connection's receiver takes.
const SPEEDS: [f64; 2] = [1e6, 6e6];
const MESSAGE_LEN: u32 = 8 << 20;
const MAX_CHUNK: u64 = 256 << 10;

fn main() -> Result<()> {
    let message: Vec<u8> = (0..MESSAGE_LEN / 4).flat_map(u32::to_le_bytes).collect();
    let received = Mutex::new(vec![0; message.len()]);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;

    let carried = thread::scope(|scope| {
        let (confirm, confirmations) = mpsc::channel();
        let mut lanes = Vec::new();
        for (lane, speed) in SPEEDS.into_iter().enumerate() {
            let near = TcpStream::connect(listener.local_addr()?)?;
            let (far, _) = listener.accept()?;
            near.set_nodelay(true)?;
            far.set_nodelay(true)?;
            let (received, confirm, mut back) = (&received, confirm.clone(), near.try_clone()?);
            // Both threads end when their connection does.
            scope.spawn(move || receive(far, speed, received));
            scope.spawn(move || {
                while let Ok(len) = read_number(&mut back) {
                    let _ = confirm.send((lane, len));
                }
            });
            lanes.push(near);
        }
        drop(confirm);
        let carried = stripe(&message, &mut lanes, &confirmations);
        for lane in lanes {
            let _ = lane.shutdown(Shutdown::Both);
        }
        carried
    })?;

    ensure!(received.into_inner()? == message, "the message changed");
    ensure!(carried[0] > 0, "the slow lane was not used");
    ensure!(carried[0] < carried[1], "the slow lane carried the most");
    Ok(())
}

/// Sends `message` in chunks, and returns how many of its bytes each lane carried.
fn stripe(
    message: &[u8],
    lanes: &mut [TcpStream],
    confirmations: &mpsc::Receiver<(usize, u64)>,
) -> Result<Vec<u64>> {
    let start = Instant::now();
    let now = || Time::ZERO + start.elapsed();
    let mut scheduler = Scheduler::new();
    for _ in 0..lanes.len() {
        scheduler.add_lane(None, MAX_CHUNK);
    }

    let (all, len) = (scheduler.all_lanes(), message.len() as u64);
    let (mut offset, mut carried) = (0, vec![0; lanes.len()]);
    while carried.iter().sum::<u64>() < len {
        // Chunks are assigned late: only while a lane that would help has room.
        while let Some(chunk) = scheduler.next_chunk(now(), all, len - offset, 0) {
            let bytes = &message[offset as usize..][..chunk.len as usize];
            let frame = [&offset.to_le_bytes(), &chunk.len.to_le_bytes(), bytes].concat();
            lanes[chunk.lane].write_all(&frame)?;
            scheduler.sent(now(), chunk.lane, chunk.len);
            offset += chunk.len;
        }
        let (lane, bytes) = confirmations.recv().context("the receivers have gone")?;
        scheduler.delivered(now(), lane, bytes);
        carried[lane] += bytes;
    }

    for (lane, gauge) in scheduler.gauges().iter().enumerate() {
        let (bytes, rate) = (carried[lane], gauge.rate() / 1e6);
        println!("lane {lane} carried {bytes} bytes, and was measured at {rate:.1} MB/s");
    }
    Ok(carried)
}

/// Puts each chunk in its place and confirms it, at no more than `speed`.
fn receive(mut stream: TcpStream, speed: f64, received: &Mutex<Vec<u8>>) -> io::Result<()> {
    loop {
        let (offset, len) = (read_number(&mut stream)?, read_number(&mut stream)?);
        let mut chunk = vec![0; len as usize];
        stream.read_exact(&mut chunk)?;
        thread::sleep(Duration::from_secs_f64(len as f64 / speed));
        received.lock().unwrap()[offset as usize..][..chunk.len()].copy_from_slice(&chunk);
        stream.write_all(&len.to_le_bytes())?;
    }
}

fn read_number(stream: &mut TcpStream) -> io::Result<u64> {
    let mut bytes = [0; 8];
    stream.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}
