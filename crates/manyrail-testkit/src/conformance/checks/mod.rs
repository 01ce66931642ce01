//! The checks, simplest first, so that a fault is named by the plainest check that shows it.

mod delivery;
mod lanes;
mod lending;
mod misuse;
mod reads;
mod sleeping;

use super::bench::Bench;
use super::rule::Checked;

pub(super) enum Verdict {
    Passed,
    Skipped,
}

type Check = fn(&mut Bench) -> Checked<Verdict>;

pub(super) const CHECKS: &[(&str, Check)] = &[
    ("info", lanes::info),
    ("connecting", lanes::connecting),
    ("order", delivery::order),
    ("sending while connecting", lanes::sending_while_connecting),
    ("flush", delivery::flush),
    ("header sizes", delivery::header_sizes),
    ("payload sizes", delivery::payload_sizes),
    ("both directions", delivery::both_directions),
    ("several lanes", lanes::several),
    ("stopped receiver", delivery::stopped_receiver),
    ("placing", lending::placing),
    ("lent payloads", lending::lent_payloads),
    ("recall of a source", lending::recall_of_a_source),
    ("recall of a destination", lending::recall_of_a_destination),
    ("close of a source", lending::close_of_a_source),
    ("close of a destination", lending::close_of_a_destination),
    ("drop", lending::drop_of_a_source),
    ("reopening", lanes::reopening),
    ("reads", reads::in_order),
    ("reads of pinned memory", reads::pinned),
    ("close during reads", reads::close_fence),
    ("revoked keys", reads::revoked_keys),
    ("garbage keys", reads::garbage_keys),
    ("unknown lanes", misuse::unknown_lanes),
    ("garbage adverts", misuse::garbage_adverts),
    ("garbage offers and answers", misuse::garbage_handshakes),
    ("waking", sleeping::waking),
    ("idling", sleeping::idling),
    ("zero copy", lending::zero_copy),
];
