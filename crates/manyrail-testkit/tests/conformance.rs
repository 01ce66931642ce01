//! The suite passes rails that keep the rules, and names the rule that each broken one breaks.

mod support;

use std::time::Duration;

use manyrail_testkit::conformance::{self, Report, Rule, Violation};
use manyrail_testkit::fault::{Fault, FaultyRail};
use support::Quirk;

fn check(quirk: Quirk, fault: Option<Fault>) -> Result<Report, Violation> {
    conformance::check(|| {
        let (a, b) = support::pair(quirk);
        (FaultyRail::new(a, fault), FaultyRail::new(b, fault))
    })
}

/// For faults that show only as a wait that never ends.
fn check_briefly(quirk: Quirk, fault: Option<Fault>) -> Result<Report, Violation> {
    conformance::check_with_patience(Duration::from_secs(3), || {
        let (a, b) = support::pair(quirk);
        (a, FaultyRail::new(b, fault))
    })
}

#[track_caller]
fn assert_breaks(outcome: Result<Report, Violation>, rule: Rule, words: &str) {
    let violation = outcome.unwrap_err();
    assert_eq!(violation.rule, rule, "{violation}");
    assert!(violation.to_string().contains(words), "{violation}");
}

#[test]
fn sound_rails_pass_and_between_them_take_every_check() {
    let calling = check(Quirk::None, None).unwrap();
    let offering = check(Quirk::LikeRdma, None).unwrap();
    assert!(calling.skipped.contains(&"reads"));
    assert!(offering.skipped.contains(&"placing"));
    for name in calling.skipped {
        assert!(offering.passed.contains(&name), "{name}");
    }
}

#[test]
fn a_rail_that_reorders_fails() {
    let outcome = check(Quirk::None, Some(Fault::Reorder));
    let words = "in the order sent\": frame 9 arrived before frame 8";
    assert_breaks(outcome, Rule::Order, words);
}

#[test]
fn a_rail_that_loses_a_frame_fails() {
    let outcome = check(Quirk::None, Some(Fault::Lose));
    assert_breaks(outcome, Rule::NoLoss, "no frame is lost");
}

#[test]
fn a_rail_that_duplicates_fails() {
    let outcome = check(Quirk::None, Some(Fault::Duplicate));
    assert_breaks(outcome, Rule::NoDuplicates, "arrives twice");
}

#[test]
fn a_rail_that_corrupts_fails() {
    let outcome = check(Quirk::None, Some(Fault::Corrupt));
    assert_breaks(outcome, Rule::Unchanged, "other bytes in its payload");
}

#[test]
fn a_rail_that_completes_payloads_or_reads_early_fails() {
    for (quirk, name) in [(Quirk::None, "placing"), (Quirk::LikeRdma, "\"reads\"")] {
        let outcome = check(quirk, Some(Fault::CompleteEarly));
        assert_breaks(outcome.clone(), Rule::NoEarlyCompletion, "completes early");
        assert_breaks(outcome, Rule::NoEarlyCompletion, name);
    }
}

#[test]
fn a_rail_that_ignores_recall_fails_as_sender_and_as_receiver() {
    let outcome = check(Quirk::None, Some(Fault::IgnoreRecall));
    assert_breaks(outcome, Rule::Recall, "recall of a source");
    let outcome = check_briefly(Quirk::None, Some(Fault::IgnoreRecall));
    assert_breaks(outcome, Rule::Recall, "recall of a destination");
}

#[test]
fn a_rail_that_ignores_close_fails_as_sender_and_as_receiver() {
    let outcome = check(Quirk::None, Some(Fault::IgnoreClose));
    assert_breaks(outcome, Rule::CloseFence, "close of a source");
    let outcome = check_briefly(Quirk::None, Some(Fault::IgnoreClose));
    assert_breaks(outcome, Rule::CloseFence, "close of a destination");
}

#[test]
fn a_severed_rail_fails_without_hanging() {
    let outcome = check_briefly(Quirk::None, Some(Fault::Sever));
    assert_breaks(outcome, Rule::NoLoss, "did not come");
}

#[test]
fn a_rail_that_panics_fails() {
    let outcome = check(Quirk::PanicsOnGarbage, None);
    assert_breaks(outcome, Rule::NoPanic, "`connect` panicked: a bad advert");
}

#[test]
fn a_rail_that_blocks_fails_without_hanging() {
    let outcome = check_briefly(Quirk::BlocksWhenFull, None);
    assert_breaks(outcome, Rule::NoBlocking, "`send` has not returned");
}

#[test]
fn a_rail_that_never_wakes_fails() {
    let outcome = check_briefly(Quirk::NeverWakes, None);
    assert_breaks(outcome, Rule::Waking, "did not come");
}

#[test]
fn a_rail_that_never_sleeps_fails() {
    let outcome = check_briefly(Quirk::NeverSleeps, None);
    assert_breaks(outcome, Rule::Waking, "never lets its driver sleep");
}

#[test]
fn a_rail_that_honours_revoked_keys_fails() {
    let outcome = check(Quirk::KeepsKeys, None);
    assert_breaks(outcome, Rule::Keys, "after `deregister`");
}

#[test]
fn a_rail_whose_reads_overtake_fails() {
    let outcome = check(Quirk::ReadsNewestFirst, None);
    assert_breaks(outcome, Rule::NoEarlyCompletion, "completes early");
}

#[test]
fn a_rail_whose_reads_the_engine_would_not_use_fails() {
    let outcome = check(Quirk::ReadsWithoutPromise, None);
    assert_breaks(outcome, Rule::Reads, "no `zero_copy`");
}
