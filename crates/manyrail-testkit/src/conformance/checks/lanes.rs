//! Lanes open, stay apart, and close.

use manyrail_core::Reach;

use super::Verdict;
use crate::conformance::bench::Bench;
use crate::conformance::frames::Frame;
use crate::conformance::rule::{Checked, Rule};

pub(super) fn info(bench: &mut Bench) -> Checked<Verdict> {
    for side in 0..2 {
        let other = bench.ends[1 - side].info.clone();
        let end = &mut bench.ends[side];
        let info = &end.info;
        info.flaw()
            .map_or(Ok(()), |flaw| Err(Rule::Limits.broken(flaw)))?;
        Rule::Limits.require(
            (info.nominal_rate).is_none_or(|rate| rate.is_finite() && rate > 0.0),
            "`nominal_rate` is not a positive number",
        )?;
        Rule::Connecting.require(info.kind == other.kind, "the two rails differ in kind")?;
        let is_alike = info.max_payload == other.max_payload;
        Rule::Connecting.require(is_alike, "the two rails differ in `max_payload`")?;
        let reach = end.call("reach").reach(&other.advert);
        Rule::Connecting.require(
            reach != Reach::Never,
            "`reach` says Never of the other rail",
        )?;
    }
    Ok(Verdict::Passed)
}

pub(super) fn connecting(bench: &mut Bench) -> Checked<Verdict> {
    for side in 0..2 {
        bench.open(side)?;
    }
    bench.settle()?;
    let is_once = bench.ends.iter().all(|end| end.events.accepted.is_empty());
    Rule::Connecting.require(is_once, "`accepted` came for a lane that nobody called")?;
    Ok(Verdict::Passed)
}

pub(super) fn sending_while_connecting(bench: &mut Bench) -> Checked<Verdict> {
    let lens = [0, 1, bench.max_payload()].into_iter().chain(0..200);
    bench.open_with(0, &Frame::series(0, lens))?;
    Ok(Verdict::Passed)
}

/// Both rails call each other at once, several times, and then every lane is busy together.
pub(super) fn several(bench: &mut Bench) -> Checked<Verdict> {
    let mut directions = Vec::new();
    for round in 0..3 {
        let calls = [bench.dial(0)?, bench.dial(1)?];
        let greeting = [Frame::new(100_000 + round, 32, 0)];
        for (near, _) in calls {
            bench.send(near, &greeting);
        }
        for (near, far) in calls {
            let far = far.map_or_else(|| bench.accepted(1 - near.side), Ok)?;
            bench.expect(far, &greeting)?;
            directions.extend([(near, far), (far, near)]);
        }
    }
    let (count, longest) = (40, bench.max_payload().min(20_000));
    let frames_of = |n: usize| Frame::series(n * count, (0..count).map(|k| k * 7919 % longest));
    let streams: Vec<_> = (0..directions.len()).map(frames_of).collect();
    for k in 0..count {
        for (&(from, _), frames) in directions.iter().zip(&streams) {
            bench.send(from, &frames[k..=k]);
        }
    }
    for (&(_, to), frames) in directions.iter().zip(&streams) {
        bench.expect(to, frames)?;
    }
    Ok(Verdict::Passed)
}

/// Lanes close with frames under way both ways. None of those turns up on a later lane, and a lane
/// beside them is unharmed.
pub(super) fn reopening(bench: &mut Bench) -> Checked<Verdict> {
    let (beside, beside_far) = bench.open(0)?;
    for round in 0..8 {
        let (near, far) = bench.open(round % 2)?;
        let frames = Frame::series(round * 100, 0..100);
        bench.carry(near, far, &frames[..10])?;
        bench.send(near, &frames[10..]);
        bench.send(far, &frames[10..]);
        bench.send(beside, &frames);
        bench.close(near);
        bench.close(far);
        bench.expect(beside_far, &frames)?;
    }
    Ok(Verdict::Passed)
}
