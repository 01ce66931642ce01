//! One-sided reads, on a rail that has them.

use std::rc::Rc;

use manyrail_core::{MAX_KEY, Purpose, Read, Registration, RemoteReads, Span};

use super::Verdict;
use crate::conformance::bench::{Bench, Lane};
use crate::conformance::frames::{BULK, Frame, noise};
use crate::conformance::memory::Block;
use crate::conformance::rule::{Checked, Rule};

pub(super) fn has_reads(bench: &mut Bench) -> bool {
    let mut ends = bench.ends.iter_mut();
    ends.all(|end| end.call("remote_reads").remote_reads().is_some())
}

fn reads<'a>(
    bench: &'a mut Bench,
    lane: Lane,
    call: &'static str,
) -> Checked<&'a mut dyn RemoteReads> {
    let reads = bench.call(lane, call).remote_reads();
    reads.ok_or_else(|| Rule::Reads.broken("`remote_reads` gave Some, and later None"))
}

fn register(
    bench: &mut Bench,
    lane: Lane,
    memory: Span,
    purpose: Purpose,
) -> Checked<Registration> {
    let registration = reads(bench, lane, "register")?.register(memory, purpose);
    let registration =
        registration.map_err(|error| Rule::Reads.broken(format!("`register` failed: {error}")))?;
    Rule::Limits.require(registration.key.len() <= MAX_KEY, "a key is over 64 bytes")?;
    Ok(registration)
}

fn deregister(bench: &mut Bench, lane: Lane, handle: u64) -> Checked {
    reads(bench, lane, "deregister").map(|reads| reads.deregister(handle))
}

/// Registers a new block that holds `bytes`, for the far end of `lane` to read.
fn offer(bench: &mut Bench, lane: Lane, bytes: &[u8]) -> Checked<Registration> {
    let block = bench.arena.holding(bytes);
    register(bench, lane, block.span(), Purpose::Source)
}

/// The longest read that the checks make.
fn longest(bench: &mut Bench, lane: Lane) -> Checked<usize> {
    let max_read = reads(bench, lane, "max_read")?.max_read();
    Rule::Limits.require(max_read > 0, "`max_read` is zero")?;
    Ok(max_read.min(BULK / 4))
}

/// Queues a read into a new block, and returns the block with its handle.
fn queue(
    bench: &mut Bench,
    lane: Lane,
    key: &[u8],
    offset: u64,
    len: usize,
) -> Checked<(Rc<Block>, u64)> {
    let block = bench.arena.blank(len);
    let handle = register(bench, lane, block.span(), Purpose::Destination)?.handle;
    bench.log(lane).reading.push_back(block.clone());
    reads(bench, lane, "read")?.read(lane.id, Read::new(block.span(), handle, key, offset));
    Ok((block, handle))
}

/// Reads each `(offset, len)` of `source`, all at once, and checks what lands.
fn pull(
    bench: &mut Bench,
    lane: Lane,
    key: &[u8],
    source: &[u8],
    parts: &[(usize, usize)],
) -> Checked {
    let mut handles = Vec::new();
    for &(offset, len) in parts {
        handles.push(queue(bench, lane, key, offset as u64, len)?.1);
    }
    bench.flush(lane);
    bench.wait(Rule::Reads, "`read_done`", |bench| {
        bench.log(lane).reading.is_empty().then_some(())
    })?;
    let landed = std::mem::take(&mut bench.log(lane).read);
    for (n, (bytes, &(offset, len))) in landed.iter().zip(parts).enumerate() {
        if *bytes != source[offset..][..len] {
            let detail = format!("read {n}, of {len} bytes at {offset}, brought other bytes");
            return Err(bench.root_cause(Rule::Reads.broken(detail)));
        }
    }
    (handles.into_iter()).try_for_each(|handle| deregister(bench, lane, handle))
}

/// Registers a little memory at `far`, and reads it from `near`.
pub(super) fn pull_once(bench: &mut Bench, near: Lane, far: Lane) -> Checked {
    let source = noise(7, longest(bench, near)?.min(10_000));
    let offered = offer(bench, far, source)?;
    pull(bench, near, &offered.key, source, &[(0, source.len())])?;
    deregister(bench, far, offered.handle)
}

/// Long reads before short ones, more than an adapter's queue holds, and frames beside them.
pub(super) fn in_order(bench: &mut Bench) -> Checked<Verdict> {
    if !has_reads(bench) {
        return Ok(Verdict::Skipped);
    }
    let (near, far) = bench.open(0)?;
    for (reader, owner) in [(near, far), (far, near)] {
        let (source, long) = (noise(reader.side, BULK / 2), longest(bench, reader)?);
        let offered = offer(bench, owner, source)?;
        let mut parts = vec![
            (1, long),
            (0, 1),
            (source.len() - long, long),
            (source.len() - 1, 1),
        ];
        parts.extend((1..600).map(|n| (n * 3001, n.min(long))));
        let frames = Frame::series(0, 0..50);
        bench.send(reader, &frames);
        bench.send(owner, &frames);
        pull(bench, reader, &offered.key, source, &parts)?;
        bench.expect(owner, &frames)?;
        bench.expect(reader, &frames)?;
        deregister(bench, owner, offered.handle)?;
    }
    Ok(Verdict::Passed)
}

/// Offsets count from the registered memory, not from the pinned memory around it.
pub(super) fn pinned(bench: &mut Bench) -> Checked<Verdict> {
    if !has_reads(bench) {
        return Ok(Verdict::Skipped);
    }
    let (near, far) = bench.open(0)?;
    let (source, len) = (noise(0, 100_000), longest(bench, near)?.min(5000));
    let memory = bench.arena.holding(source).span();
    let pinned = reads(bench, far, "pin")?.pin(memory);
    pinned.map_err(|error| Rule::Reads.broken(format!("`pin` failed: {error}")))?;
    for start in [0, 12_345] {
        let part = register(bench, far, memory.skip(start).take(50_000), Purpose::Source)?;
        pull(
            bench,
            near,
            &part.key,
            &source[start..],
            &[(0, len), (999, len)],
        )?;
        deregister(bench, far, part.handle)?;
    }
    // A program may drop pinned memory's handle while a transfer in it goes on.
    let part = register(bench, far, memory, Purpose::Source)?;
    reads(bench, far, "unpin")?.unpin(memory);
    pull(bench, near, &part.key, source, &[(0, len)])?;
    deregister(bench, far, part.handle)?;
    pull_once(bench, near, far)?;
    Ok(Verdict::Passed)
}

pub(super) fn close_fence(bench: &mut Bench) -> Checked<Verdict> {
    if !has_reads(bench) {
        return Ok(Verdict::Skipped);
    }
    for is_dropped in [false, true] {
        let (near, far) = bench.open(0)?;
        let len = longest(bench, near)?;
        let offered = offer(bench, far, noise(0, len))?;
        let queued = (0..4).map(|_| queue(bench, near, &offered.key, 0, len));
        let queued = queued.collect::<Checked<Vec<_>>>()?;
        bench.flush(near);
        bench.step()?;
        if is_dropped {
            bench.ends[near.side].drop_rail();
        }
        bench.close(near);
        for (block, _) in &queued {
            block.take_back(Rule::CloseFence);
        }
        bench.log(far).may_fail = true;
        bench.settle()?;
        bench.close(far);
    }
    Ok(Verdict::Passed)
}

/// Makes a read that must fail its lane, and bring no byte. The lane is closed afterwards.
fn refused(
    bench: &mut Bench,
    (near, far): (Lane, Lane),
    what: &str,
    key: &[u8],
    offset: u64,
) -> Checked {
    bench.log(near).may_fail = true;
    bench.log(far).may_fail = true;
    let len = longest(bench, near)?.min(100);
    let (block, handle) = queue(bench, near, key, offset, len)?;
    bench.flush(near);
    bench.wait(
        Rule::Keys,
        &format!("`failed` for a read {what}"),
        |bench| {
            let log = bench.log(near);
            (log.failure.is_some() || log.reading.is_empty()).then_some(())
        },
    )?;
    let is_refused = bench.close(near).read.is_empty() && block.is_blank();
    bench.close(far);
    Rule::Keys.require(is_refused, format!("a read {what} went through"))?;
    deregister(bench, near, handle)
}

pub(super) fn revoked_keys(bench: &mut Bench) -> Checked<Verdict> {
    if !has_reads(bench) {
        return Ok(Verdict::Skipped);
    }
    let (near, far) = bench.open(0)?;
    let source = noise(0, 1000);
    let offered = offer(bench, far, source)?;
    pull(bench, near, &offered.key, source, &[(0, 1)])?;
    deregister(bench, far, offered.handle)?;
    refused(bench, (near, far), "after `deregister`", &offered.key, 0)?;
    let (near, far) = bench.open(0)?;
    pull_once(bench, near, far)?;
    Ok(Verdict::Passed)
}

pub(super) fn garbage_keys(bench: &mut Bench) -> Checked<Verdict> {
    if !has_reads(bench) {
        return Ok(Verdict::Skipped);
    }
    let (near, far) = bench.open(0)?;
    let key = offer(bench, far, noise(0, 1000))?.key;
    let attempts: [(&str, &[u8], u64); 6] = [
        ("with an empty key", &[], 0),
        ("with half a key", &key[..key.len() / 2], 0),
        ("with a key of all ones", &vec![0xff; key.len()], 0),
        ("with a random key", noise(1, MAX_KEY), 0),
        ("past the end", &key, 1000),
        ("at the greatest offset", &key, u64::MAX),
    ];
    for (what, key, offset) in attempts {
        let doomed = bench.open(0)?;
        refused(bench, doomed, what, key, offset)?;
    }
    pull_once(bench, near, far)?;
    Ok(Verdict::Passed)
}
