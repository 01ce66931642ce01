//! Endpoints over two verbs rails, in the Soft-RoCE guest. `ci/test-verbs` runs these one at a time.
#![allow(unsafe_code)]

use std::net::Ipv4Addr;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use manyrail::{Access, Endpoint, Filter, Memory, PeerId, Policy, Remote, Request};

const MIB: usize = 1 << 20;
/// Only a hang takes this long.
const DEADLINE: Duration = Duration::from_secs(60);

struct Pair {
    a: Endpoint,
    b: Endpoint,
    to_b: PeerId,
    /// Makes each message differ from the last.
    sent: usize,
}

impl Pair {
    fn open() -> Pair {
        Pair::over("rxe0,rxe2", "rxe1,rxe3")
    }

    fn over(a: &str, b: &str) -> Pair {
        assert!(
            std::env::var_os("SOFTROCE_VM").is_some(),
            "run this under ci/softroce-vm"
        );
        let [a, b] = [a, b].map(|rails| {
            let mut policy = Policy::default();
            policy.set_rails(rails).unwrap();
            let builder = Endpoint::builder().contact_points([Ipv4Addr::LOCALHOST]);
            builder.policy(policy).open().unwrap()
        });
        let to_b = a.peer(&b.address());
        Pair {
            a,
            b,
            to_b,
            sent: 0,
        }
    }

    /// Drives both endpoints until the request has ended well, and returns its memory.
    #[track_caller]
    fn finish<T, M: Memory>(&self, request: Request<T, M>) -> M {
        let start = Instant::now();
        while !request.is_done() {
            assert!(
                start.elapsed() < DEADLINE,
                "{:#?}",
                (self.a.stats(), self.b.stats())
            );
            self.a.progress();
            self.b.progress();
        }
        let (outcome, memory) = request.wait();
        outcome.unwrap();
        memory
    }

    /// Sends messages of these sizes all at once, and checks each. `meanwhile` runs once they are posted.
    #[track_caller]
    fn carry_while(&mut self, sizes: &[usize], meanwhile: impl FnOnce(&Pair)) {
        let seeds = self.sent..;
        self.sent += sizes.len();
        let messages: Vec<_> = seeds
            .zip(sizes)
            .map(|(seed, &len)| pattern(seed, len))
            .collect();
        let post = |message: &Vec<u8>| {
            let receive = self.b.post_recv(Filter::untagged(), vec![0; message.len()]);
            (self.a.post_send(self.to_b, message.clone()), receive)
        };
        let requests: Vec<_> = messages.iter().map(post).collect();
        meanwhile(self);
        for ((send, receive), message) in requests.into_iter().zip(&messages) {
            assert!(
                self.finish(receive) == *message,
                "{} bytes differ",
                message.len()
            );
            self.finish(send);
        }
    }

    #[track_caller]
    fn carry(&mut self, sizes: &[usize]) {
        self.carry_while(sizes, |_| {});
    }

    /// Keeps small and large messages flowing for as long as a script runs, and once more.
    #[track_caller]
    fn carry_during(&mut self, script: &str) {
        let sizes = [8, MIB, 5000, 70_000, 8, MIB / 2];
        thread::scope(|scope| {
            let running = scope.spawn(|| shell(script));
            while !running.is_finished() {
                self.carry(&sizes);
            }
        });
        self.carry(&sizes);
    }

    /// Sends until each of the receiver's first `count` rails has brought in another 256 KiB.
    #[track_caller]
    fn carry_on_rails(&mut self, count: usize) {
        let (before, start) = (self.received(), Instant::now());
        while (0..count).any(|rail| self.received()[rail] < before[rail] + (256 << 10)) {
            assert!(start.elapsed() < DEADLINE, "{:#?}", self.b.stats());
            self.carry(&[MIB]);
        }
    }

    fn received(&self) -> Vec<u64> {
        let rails = self.b.stats().rails.into_iter();
        rails.map(|rail| rail.traffic.bytes_received).collect()
    }

    /// Drives both endpoints until a large message is on its way.
    fn await_flow(&self) {
        let (before, start): (u64, _) = (self.received().iter().sum(), Instant::now());
        while self.received().iter().sum::<u64>() < before + (64 << 10) {
            assert!(start.elapsed() < DEADLINE);
            self.a.progress();
            self.b.progress();
        }
    }
}

fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|n| (n + seed) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

fn shell(script: &str) {
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .status()
            .unwrap()
            .success()
    );
}

/// Sends, in the sense of verbs, that a device has taken in. Reads do not count.
fn sends_received(device: &str) -> u64 {
    let path = format!("/sys/class/infiniband/{device}/ports/1/hw_counters");
    // The kernel caches the counters for a few milliseconds.
    thread::sleep(Duration::from_millis(20));
    let count = std::fs::read_to_string(path + "/rdma_recvs").unwrap();
    count.trim().parse().unwrap()
}

fn locked_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"));
    line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn messages_of_all_sizes_keep_their_order_and_leave_nothing_registered() {
    let mut pair = Pair::open();
    let idle = locked_kib();
    pair.carry(&[
        0,
        1,
        200,
        8191,
        8192,
        8193,
        9 * MIB + 1,
        7,
        65_537,
        4096,
        MIB,
        0,
    ]);
    pair.carry_on_rails(2);
    assert_eq!(locked_kib(), idle);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_read_only_buffer_is_read_not_copied() {
    static READ_ONLY: [u8; 2 * MIB] = [0x5a; 2 * MIB];
    let mut pair = Pair::over("rxe0", "rxe1");
    pair.carry(&[1]);
    let before = sends_received("rxe1");
    let receive = pair
        .b
        .post_recv(Filter::untagged(), vec![0; READ_ONLY.len()]);
    pair.a.send(pair.to_b, &READ_ONLY).unwrap();
    assert!(pair.finish(receive) == READ_ONLY);
    let frames_if_copied = READ_ONLY.len() as u64 / (8 << 10);
    assert!(sends_received("rxe1") - before < frames_if_copied);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn registered_memory_is_not_registered_again() {
    let mut pair = Pair::open();
    pair.carry_on_rails(2);
    let idle = locked_kib();
    let [mut from, into] = [&pair.a, &pair.b].map(|end| end.allocate(4 * MIB).unwrap());
    from.copy_from_slice(&pattern(9, 4 * MIB));
    let registered = locked_kib();
    assert!(registered >= idle + 4 * 4096);
    let (send, receive) = (
        pair.a.post_send(pair.to_b, from),
        pair.b.post_recv(Filter::untagged(), into),
    );
    pair.await_flow();
    assert_eq!(locked_kib(), registered);
    assert!(*pair.finish(receive) == *pair.finish(send));
    assert_eq!(locked_kib(), idle);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn regions_are_written_and_read_across_a_lost_link() {
    let mut pair = Pair::open();
    pair.carry_on_rails(2);
    let region = pair.b.expose(vec![0; 4 * MIB + 5], Access::ReadWrite);
    let at = Remote {
        peer: pair.to_b,
        key: region.key(),
        offset: 5,
    };
    for len in [1, 8193, 4 * MIB] {
        let write = pair.a.post_write(at, pattern(len, len));
        if len > MIB {
            pair.await_flow();
            shell("ip link set eth2 down; ip link set eth2 up");
        }
        pair.finish(write);
        assert!(pair.finish(pair.a.post_read(at, vec![0; len])) == pattern(len, len));
    }
    assert!(region.close()[5..] == pattern(4 * MIB, 4 * MIB));
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_fork_and_a_command_in_the_middle_of_traffic_harm_nothing() {
    let mut pair = Pair::open();
    pair.carry_while(&[4 * MIB, 100, 3000, MIB], |pair| {
        pair.await_flow();
        // SAFETY: the child leaves at once.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::_exit(0);
            }
            assert_eq!(libc::waitpid(child, std::ptr::null_mut(), 0), child);
            assert_eq!(libc::system(c"true".as_ptr()), 0);
        }
    });
    pair.carry_on_rails(2);
}

/// Breaks each rail in turn in mid-transfer, the home rail first, and mends it.
fn survives(damage: &str, repair: &str) {
    let mut pair = Pair::open();
    pair.carry_on_rails(2);
    for (rail, interface) in ["eth0", "eth3"].into_iter().enumerate() {
        pair.carry_during(&damage.replace("DEV", interface));
        let before = pair.received()[rail];
        pair.carry(&[8, MIB / 4]);
        assert_eq!(
            pair.received()[rail],
            before,
            "the broken rail carried data"
        );
        shell(&repair.replace("DEV", interface));
        pair.carry_on_rails(2);
    }
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_link_taken_down_loses_nothing_and_returns() {
    survives("ip link set DEV down", "ip link set DEV up");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_link_that_is_silent_one_way_loses_nothing_and_returns() {
    survives(
        "tc qdisc add dev DEV root netem loss 100%",
        "tc qdisc del dev DEV root",
    );
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn the_only_link_may_go_down_for_a_while() {
    let mut pair = Pair::over("rxe0", "rxe1");
    pair.carry(&[1]);
    pair.carry_during("ip link set eth0 down; sleep 2; ip link set eth0 up");
    // Meanwhile another way may have served.
    pair.carry_on_rails(1);
}
