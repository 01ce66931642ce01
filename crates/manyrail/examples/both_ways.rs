//! Two processes that send to each other at once, and check every byte: `both_ways FOLDER ME YOU`.
//!
//! They swap addresses through files in the folder, and go on until a file `stop` appears there.
//! Each then prints its lanes: our rail, the peer's, and the bytes sent.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use manyrail::{Address, Endpoint, Envelope, Filter};

const SIZES: [usize; 6] = [8, 1_000_003, 0, 30_000, 200_000, 500];

fn contents(round: u64, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251)
        .map(|offset| (offset + 7 * round + len as u64) as u8)
        .collect();
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

fn swap_addresses(
    folder: &Path,
    me: &str,
    you: &str,
    ours: Address,
) -> Result<Address, Box<dyn Error>> {
    std::fs::write(folder.join(me), ours.to_string())?;
    for _ in 0..300_000 {
        if let Ok(theirs) = std::fs::read_to_string(folder.join(you))
            .unwrap_or_default()
            .parse()
        {
            return Ok(theirs);
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    Err(format!("{you} never wrote its address").into())
}

fn run(folder: &Path, me: &str, you: &str) -> Result<(), Box<dyn Error>> {
    let endpoint = Endpoint::open()?;
    let peer = endpoint.peer(&swap_addresses(folder, me, you, endpoint.address())?);
    for round in 0.. {
        let mut stop = folder.join("stop").exists();
        let envelope = Envelope::to(peer).tag(round).data(stop.into());
        let sends = SIZES.map(|len| endpoint.post_send(envelope, contents(round, len)));
        for len in SIZES {
            let mut buffer = vec![0; len];
            let message = endpoint.recv(Filter::any_tag().from(peer), &mut buffer)?;
            if (message.tag, message.len) != (round, len) || buffer != contents(round, len) {
                return Err(format!("round {round} is corrupt").into());
            }
            stop |= message.data == Some(1);
        }
        sends.into_iter().try_for_each(|send| send.wait().0)?;
        if stop {
            break;
        }
    }
    for lane in endpoint.stats().lanes {
        println!(
            "{} {} {}",
            lane.rail, lane.peer_rail, lane.traffic.bytes_sent
        );
    }
    Ok(())
}

fn main() -> Result<(), String> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [folder, me, you] => run(Path::new(folder), me, you).map_err(|error| error.to_string()),
        _ => Err("usage: both_ways FOLDER ME YOU".into()),
    }
}
