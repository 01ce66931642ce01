//! A whole rail. `rail.rs` implements the trait; this checks it against the trait's rules, stripes
//! a message over it and a TCP rail, and then cuts it while another is pending.
//!
//! ```text
//! cargo run --example unix_rail
//! ```

mod rail;

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use manyrail::rail::Rail;
use manyrail::{Endpoint, Envelope, Filter, Policy};
use manyrail_testkit::conformance;
use manyrail_testkit::fault::FaultyRail;

use rail::UnixRail;

const MESSAGE_LEN: u32 = 16 << 20;

fn main() -> Result<()> {
    let open = || UnixRail::open().expect("cannot open a Unix socket");
    let report = conformance::check(|| (open(), open()))?;
    println!("the rail passed {} checks", report.passed.len());

    let faulty = FaultyRail::new(open(), None);
    let switch = faulty.switch();
    let (sender, receiver) = (beside_tcp(faulty)?, beside_tcp(open())?);
    let message: Vec<u8> = (0..MESSAGE_LEN / 4).flat_map(u32::to_le_bytes).collect();

    // Lanes open when traffic calls for them, so the first message may be over before both have.
    let mut striped = None;
    for _ in 0..20 {
        let before = bytes_by_rail(&receiver);
        transfer(&sender, &receiver, &message, || {})?;
        let after = bytes_by_rail(&receiver);
        let shares = [0, 1].map(|rail| after[rail] - before[rail]);
        if shares.iter().all(|&share| share > 1 << 20) {
            striped = Some(shares);
            break;
        }
    }
    let [tcp, unix] = striped.context("no message was striped over both rails")?;
    println!("of one message, TCP carried {tcp} bytes and Unix sockets {unix}");

    transfer(&sender, &receiver, &message, || switch.sever())?;
    let resends: u64 = (sender.stats().rails.iter())
        .map(|rail| rail.traffic.resends)
        .sum();
    ensure!(resends > 0, "nothing was lost with the Unix rail");
    println!("with the Unix rail cut, the next arrived whole, after {resends} resends");
    Ok(())
}

/// An endpoint with a TCP rail on loopback, and `rail`.
fn beside_tcp(rail: impl Rail + 'static) -> Result<Endpoint> {
    let mut policy = Policy::default();
    policy.set_rails("127.0.0.1")?;
    let builder = Endpoint::builder().policy(policy).rail(rail);
    Ok(builder.contact_points([Ipv4Addr::LOCALHOST]).open()?)
}

/// Sends `message` and checks what arrives. `meanwhile` runs once the send is posted.
fn transfer(from: &Endpoint, to: &Endpoint, message: &[u8], meanwhile: impl Fn()) -> Result<()> {
    let envelope = Envelope::to(from.peer(&to.address())).tag(1);
    let sending = from.post_send(envelope, message.to_vec());
    meanwhile();
    let mut received = vec![0; message.len()];
    to.recv(Filter::tag(1), &mut received)?;
    sending.wait().0?;
    ensure!(received == message, "the message changed");
    Ok(())
}

/// The bytes that have come by TCP, and by Unix sockets.
fn bytes_by_rail(endpoint: &Endpoint) -> [u64; 2] {
    let rails = endpoint.stats().rails;
    ["tcp", "unix"].map(|kind| {
        let of_kind = rails.iter().filter(|rail| rail.kind == kind);
        of_kind.map(|rail| rail.traffic.bytes_received).sum()
    })
}
