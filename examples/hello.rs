//! The README's example: two endpoints in one process, and a message between them.

use manyrail::{Endpoint, Envelope, Filter};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (here, there) = (Endpoint::open()?, Endpoint::open()?);
    let peer = here.peer(&there.address()); // 64 bytes: pass it between hosts any way you like
    let sending = here.post_send(Envelope::to(peer).tag(7), vec![42; 4 << 20]);
    let mut buffer = vec![0; 4 << 20];
    let message = there.recv(Filter::tag(7), &mut buffer)?;
    println!("{} bytes with tag {}", message.len, message.tag);
    Ok(sending.wait().0?)
}
