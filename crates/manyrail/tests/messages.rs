//! Messages between endpoints, over real sockets.

mod common;

use std::time::Duration;

use common::{TWO_RAILS, builder, eventually, pair, pattern};
use manyrail::{Endpoint, Envelope, Error, Filter, Until};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const SIZES: [usize; 9] = [0, 1, 8, 4096, 65_536, 65_537, 300_001, 4 << 20, 3];

#[test]
fn every_size_arrives_whole_and_in_order() {
    let (a, b, peer) = pair();
    let sends = SIZES.map(|len| {
        a.post_send(
            Envelope::to(peer).tag(5).data(len as u64),
            pattern(len as u64, len),
        )
    });
    for len in SIZES {
        let mut buffer = vec![0; len + 1];
        let message = b.recv(Filter::any_tag(), &mut buffer).unwrap();
        assert_eq!(
            (message.len, message.tag, message.data),
            (len, 5, Some(len as u64))
        );
        assert_eq!(b.address_of(message.source), Some(a.address()));
        assert!(buffer[..len] == pattern(len as u64, len) && buffer[len] == 0);
    }
    sends.into_iter().for_each(|send| send.wait().0.unwrap());
}

#[test]
fn large_messages_take_every_rail() {
    let (a, b, peer) = pair();
    eventually(|| {
        let receive = b.post_recv(Filter::untagged(), vec![0; 8 << 20]);
        a.send(peer, &vec![1; 8 << 20]).unwrap();
        receive.wait().0.unwrap();
        a.stats()
            .rails
            .iter()
            .all(|rail| rail.traffic.chunks_sent > 0)
            .then_some(())
    });
    assert_eq!(a.stats().lanes.len(), 2);
}

#[test]
fn workers_carry_large_messages_both_ways() {
    let [a, b] = [(); 2].map(|()| builder(TWO_RAILS, "[tcp]\nworkers = true").open().unwrap());
    for (round, len) in (0..20).map(|round| (round, 3_000_000 + round as usize)) {
        let requests = [(&a, &b), (&b, &a)].map(|(from, to)| {
            (
                from.post_send(from.peer(&to.address()), pattern(round, len)),
                to.post_recv(Filter::untagged(), vec![0; len]),
            )
        });
        for (send, receive) in requests {
            assert!(send.wait().0.is_ok() && receive.wait().1 == pattern(round, len));
        }
    }
}

#[test]
fn a_peer_with_one_rail_gets_one_lane() {
    let (a, b) = (
        builder(TWO_RAILS, "").open().unwrap(),
        builder("127.0.0.3", "").open().unwrap(),
    );
    let receive = b.post_recv(Filter::untagged(), vec![0; 1 << 20]);
    a.send(a.peer(&b.address()), &pattern(1, 1 << 20)).unwrap();
    assert!(receive.wait().1 == pattern(1, 1 << 20));
    assert_eq!(a.stats().lanes.len(), 1);
}

#[test]
#[ignore = "takes 4 GiB of memory; ci/test-network runs it"]
fn a_message_past_4_gib_lands_where_it_should() {
    let (a, b, peer) = pair();
    let len = (4 << 30) + 4099;
    // Untouched pages cost the sender nothing.
    let mut bytes = vec![0; len];
    let marks = [0, 1 << 31, (1 << 32) - 1, 1 << 32, len - 1];
    marks
        .iter()
        .zip(1..)
        .for_each(|(&at, mark)| bytes[at] = mark);
    let receive = b.post_recv(Filter::untagged(), vec![0; len]);
    a.send(peer, &bytes).unwrap();
    let (message, buffer) = receive.wait();
    assert_eq!(message.unwrap().len, len);
    assert!(buffer == bytes);
}

#[test]
fn an_endpoint_sends_to_itself() {
    let a = builder(TWO_RAILS, "").open().unwrap();
    for len in SIZES {
        let send = a.post_send(a.peer(&a.address()), pattern(2, len));
        assert!(a.post_recv(Filter::untagged(), vec![0; len]).wait().1 == pattern(2, len));
        send.wait().0.unwrap();
    }
}

#[test]
fn a_long_message_fills_a_short_buffer_and_says_so() {
    let (a, b, peer) = pair();
    for sent in [100, 1 << 20] {
        let send = a.post_send(peer, pattern(3, sent));
        let (outcome, buffer) = b.post_recv(Filter::untagged(), vec![0; 64]).wait();
        assert!(
            matches!(outcome, Err(Error::Truncated { message, kept: 64 }) if message.len == sent)
        );
        assert_eq!(buffer, pattern(3, 64));
        send.wait().0.unwrap();
    }
}

#[test]
fn a_claimed_message_is_hidden_from_other_receives() {
    let (a, b, peer) = pair();
    for text in [b"first", b"other", b"third"] {
        a.send(Envelope::to(peer).tag(1), text).unwrap();
    }
    assert_eq!(eventually(|| b.peek(Filter::tag(1))).len, 5);
    assert_eq!(b.peek(Filter::untagged()), None);
    let claim = b.claim(Filter::tag(1)).unwrap();
    drop(eventually(|| b.claim(Filter::tag(1))));
    assert_eq!(b.post_recv(Filter::tag(1), vec![0; 5]).wait().1, b"third");
    assert_eq!(claim.post_recv(vec![0; 5]).wait().1, b"first");
}

#[test]
fn a_cancelled_or_dropped_receive_takes_no_message() {
    let (a, b, peer) = pair();
    let receive = b.post_recv(Filter::untagged(), vec![0; 4]);
    assert!(receive.cancel() && !receive.cancel());
    assert_eq!(receive.wait().0, Err(Error::Cancelled));
    drop(b.post_recv(Filter::untagged(), vec![0; 4]));
    a.send(peer, b"kept").unwrap();
    assert_eq!(
        b.post_recv(Filter::untagged(), vec![0; 4]).wait().1,
        b"kept"
    );
}

#[test]
fn a_send_can_wait_for_arrival_or_for_its_receive() {
    let (a, b, peer) = pair();
    let matched = a.post_send(Envelope::to(peer).tag(1).until(Until::Matched), vec![]);
    a.send(Envelope::to(peer).tag(2).until(Until::Arrived), b"x")
        .unwrap();
    assert!(b.peek(Filter::tag(2)).is_some());
    assert!(!matched.wait_for(Duration::from_millis(20)));
    b.recv(Filter::tag(1), &mut []).unwrap();
    matched.wait().0.unwrap();
}

#[test]
fn the_last_of_20000_sends_can_be_received_first() {
    let (a, b, peer) = pair();
    let sends: Vec<_> = (0..20_000)
        .map(|tag| a.post_send(Envelope::to(peer).tag(tag), pattern(tag, 1000)))
        .collect();
    for tag in (0..20_000).rev() {
        assert_eq!(
            b.post_recv(Filter::tag(tag), vec![0; 1000]).wait().1,
            pattern(tag, 1000)
        );
    }
    sends.into_iter().for_each(|send| send.wait().0.unwrap());
}

#[test]
fn threads_share_an_endpoint() {
    fn exchange(from: &Endpoint, to: &Endpoint, tag: u64) {
        let peer = from.peer(&to.address());
        for len in SIZES {
            let receive = to.post_recv(Filter::tag(tag), vec![0; len]);
            from.send(Envelope::to(peer).tag(tag), &pattern(tag, len))
                .unwrap();
            assert!(receive.wait().1 == pattern(tag, len));
        }
    }
    let (a, b, _) = &pair();
    std::thread::scope(|scope| {
        for tag in 0..4 {
            scope.spawn(move || exchange(a, b, tag));
            scope.spawn(move || exchange(b, a, tag));
        }
    });
}

#[test]
fn an_event_loop_sleeps_until_a_request_ends() {
    let (a, b, peer) = pair();
    let readable =
        |timeout| poll(&mut [PollFd::new(b.wait_fd(), PollFlags::POLLIN)], timeout).unwrap() == 1;
    let receive = b.post_recv(Filter::untagged(), vec![0; 1 << 20]);
    assert!(b.try_wait() && !readable(PollTimeout::ZERO));
    let send = a.post_send(peer, vec![7; 1 << 20]);
    assert!(readable(PollTimeout::from(60_000u16)));
    assert!(!b.try_wait() && receive.is_done());
    assert!(b.try_wait() && !readable(PollTimeout::ZERO));
    send.wait().0.unwrap();
}
