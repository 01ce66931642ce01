//! Frames in a byte stream. Each begins with four bytes: the header's length, then the payload's
//! in three, least significant first. Every version of the wire protocol keeps this.

use std::io::{self, Read, Write};

use manyrail_core::{MAX_HEADER, MAX_PAYLOAD};

pub(crate) const PREFIX: usize = 4;

#[inline]
pub(crate) fn prefix(header: usize, payload: usize) -> [u8; PREFIX] {
    (header as u32 | (payload as u32) << 8).to_le_bytes()
}

/// The lengths of the header and of the payload.
#[inline]
pub(crate) fn lengths(prefix: [u8; PREFIX]) -> io::Result<(usize, usize)> {
    let (header, payload) = (
        usize::from(prefix[0]),
        (u32::from_le_bytes(prefix) >> 8) as usize,
    );
    if header > MAX_HEADER || payload > MAX_PAYLOAD {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the peer sent an overlong frame",
        ));
    }
    Ok((header, payload))
}

/// Sends one frame on a blocking stream, and returns the header and the payload of the next to come.
pub fn exchange(
    stream: &mut (impl Read + Write),
    header: &[u8],
    payload: &[u8],
) -> io::Result<(Vec<u8>, Vec<u8>)> {
    stream.write_all(&[&prefix(header.len(), payload.len()), header, payload].concat())?;
    let mut start = [0; PREFIX];
    stream.read_exact(&mut start)?;
    let (header, payload) = lengths(start)?;
    let (mut header, mut payload) = (vec![0; header], vec![0; payload]);
    stream.read_exact(&mut header)?;
    stream.read_exact(&mut payload)?;
    Ok((header, payload))
}
