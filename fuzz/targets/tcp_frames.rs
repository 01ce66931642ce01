//! The TCP rail's frame decoder, against a naive one, over a loopback connection.
//!
//! The first eight bytes say how the rest is cut into writes, and where each payload is placed.
#![no_main]

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use manyrail_core::{Events, LaneId, MAX_HEADER, MAX_PAYLOAD, Place, Rail, RailError, Span, Time};
use manyrail_tcp::{TcpConfig, TcpRail};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((script, stream)) = input.split_first_chunk() {
        feed(*script, stream);
    }
});

fn feed(script: [u8; 8], stream: &[u8]) {
    let (frames, is_overlong) = decode(stream);
    let mut judge = Judge {
        due: frames.into_iter(),
        script,
        placing: None,
        has_failed: false,
    };
    let config = TcpConfig::new("lo", [(Ipv4Addr::LOCALHOST.into(), 8)]);
    let mut rail = TcpRail::open(config).unwrap();
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, rail.port())).unwrap();
    socket.set_nodelay(true).unwrap();
    // Ending with a reset leaves no port in TIME_WAIT.
    socket2::SockRef::from(&socket)
        .set_linger(Some(Duration::ZERO))
        .unwrap();

    let (mut rest, mut now, start) = (stream, Time::ZERO, Instant::now());
    for cut in script.into_iter().cycle() {
        let len = (1 + usize::from(cut).pow(2) / 16).min(rest.len());
        // A write fails once the rail has hung up, which is judged below.
        let _ = socket.write_all(rest.split_off(..len).unwrap());
        now = now + Duration::from_secs(1);
        rail.poll(now, &mut judge);
        if judge.has_failed || rest.is_empty() && judge.due.len() == 0 && !is_overlong {
            break;
        }
        assert!(
            start.elapsed() < Duration::from_secs(15),
            "the rail stalled"
        );
    }
    assert_eq!((judge.due.len(), judge.has_failed), (0, is_overlong));
    drop(socket);
}

type Frame<'a> = (&'a [u8], &'a [u8]);

/// The whole frames in `stream`, and whether an overlong one follows them.
fn decode(mut stream: &[u8]) -> (Vec<Frame<'_>>, bool) {
    let mut frames = Vec::new();
    while let Some((&[header, low, middle, high], rest)) = stream.split_first_chunk() {
        let header = usize::from(header);
        let payload = u32::from_le_bytes([low, middle, high, 0]) as usize;
        if header > MAX_HEADER || payload > MAX_PAYLOAD {
            return (frames, true);
        }
        let Some((frame, rest)) = rest.split_at_checked(header + payload) else {
            break;
        };
        frames.push(frame.split_at(header));
        stream = rest;
    }
    (frames, false)
}

struct Judge<'a> {
    due: std::vec::IntoIter<Frame<'a>>,
    script: [u8; 8],
    /// The header that `place` was given, and the payload's place unless it is skipped.
    placing: Option<(Vec<u8>, Option<Vec<u8>>)>,
    has_failed: bool,
}

impl Events for Judge<'_> {
    fn accepted(&mut self) -> LaneId {
        LaneId::default()
    }

    fn frame(&mut self, _: LaneId, header: &[u8], payload: &[u8]) {
        assert!(self.placing.is_none());
        assert_eq!(self.due.next(), Some((header, payload)));
    }

    fn place(&mut self, _: LaneId, header: &[u8], len: usize) -> Place {
        assert!(self.placing.is_none() && len <= MAX_PAYLOAD);
        match self.script[self.due.len() % 8] % 3 {
            0 => Place::Gather,
            1 => {
                self.placing = Some((header.to_vec(), None));
                Place::Skip
            }
            _ => {
                let mut memory = vec![0; len];
                // SAFETY: the memory is kept until `placed`, and the judge outlives the rail.
                let span = unsafe { Span::new(memory.as_mut_ptr(), len) };
                self.placing = Some((header.to_vec(), Some(memory)));
                Place::Into(span)
            }
        }
    }

    fn placed(&mut self, _: LaneId) {
        let ((header, memory), due) = (self.placing.take().unwrap(), self.due.next().unwrap());
        assert_eq!(header, due.0);
        assert!(memory.is_none_or(|memory| memory == due.1));
    }

    fn read_done(&mut self, _: LaneId) {
        unreachable!("TCP has no remote reads");
    }

    fn failed(&mut self, _: LaneId, _: RailError) {
        self.has_failed = true;
    }

    fn warn(&mut self, _: &str) {}
}
