//! Opens lanes. One peer of the two *leads*: it alone chooses pairs and calls, so that two peers
//! that start at once do not race. It opens one lane at first, and all when there is real traffic.

use std::time::Duration;

use super::Peer;
use super::lane::Lane;
use super::pairing::{Pair, Taken, choose};
use crate::engine::Rails;
use crate::engine::hub::{FIRST_RAIL, Hub};
use crate::engine::routes::Party;
use crate::engine::wire::{BadGreeting, Greeting, printable};
use crate::{LaneId, RailError, Time};

/// Traffic, either way, that earns a peer all its lanes: this many bytes, or 64 messages.
const REAL_TRAFFIC: u64 = 64 << 10;
const MESSAGE_WEIGHT: u64 = 1 << 10;
/// How long the first lane may take before the next is tried as well.
const STAGGER: Duration = Duration::from_millis(150);
/// Lanes are mended for this long after the last traffic.
const INTEREST: Duration = Duration::from_secs(2);
/// A lane that lasted less is not opened again at once.
const SOUND_LIFE: Duration = Duration::from_secs(1);
/// Crossed cables cost a likely pair a failure or two. More are worth a warning.
const FAILURES_TO_TELL: u32 = 3;

struct Opening {
    id: LaneId,
    pair: usize,
    number: u32,
    began: Time,
    step: Step,
}

enum Step {
    /// The rail's offer waits for a contact line.
    Relay(Vec<u8>),
    AwaitAnswer,
    Confirm(Result<Vec<u8>, String>),
    AwaitWelcome,
}

#[derive(Default)]
pub(super) struct Opener {
    pub leads: Option<bool>,
    /// Whether the peer has answered us, and so would know a lane of ours.
    pub is_known: bool,
    pairs: Vec<Pair>,
    openings: Vec<Opening>,
    last_number: u32,
    traffic: u64,
    interested_until: Time,
}

impl Opener {
    /// The peer says that it needs a lane, or with `stranded`, another.
    pub(super) fn wanted(&mut self, now: Time, stranded: bool) {
        self.interested_until = now + INTEREST;
        if stranded {
            self.traffic = REAL_TRAFFIC;
        }
    }

    pub(super) fn owes_first_lane(&self, now: Time) -> bool {
        self.leads == Some(true) && !self.is_known && now < self.interested_until
    }

    pub(super) fn has_offer_to_relay(&self) -> bool {
        self.openings
            .iter()
            .any(|opening| matches!(opening.step, Step::Relay(_)))
    }

    pub(super) fn answered(&mut self, number: u32, answer: Result<Vec<u8>, String>) {
        let awaits = |opening: &&mut Opening| {
            opening.number == number && matches!(opening.step, Step::AwaitAnswer)
        };
        if let Some(opening) = self.openings.iter_mut().find(awaits) {
            opening.step = Step::Confirm(answer);
        }
    }

    pub(super) fn lane_lost(&mut self, now: Time, lane: &Lane) {
        self.traffic = REAL_TRAFFIC;
        if let Some(pair) = self
            .pairs
            .iter_mut()
            .find(|pair| (pair.rail, pair.peer_rail) == (lane.rail, lane.peer_rail))
        {
            if now < lane.opened_at + SOUND_LIFE {
                pair.failed(now);
            } else {
                pair.failures = 0;
            }
        }
    }

    fn place_of(&self, id: LaneId) -> Option<usize> {
        self.openings.iter().position(|opening| opening.id == id)
    }

    pub(super) fn abandon(&mut self, hub: &mut Hub) {
        self.openings
            .drain(..)
            .for_each(|opening| hub.close(opening.id));
    }
}

impl Peer {
    #[inline]
    pub(super) fn note_traffic(&mut self, hub: &mut Hub, bytes: u64) {
        let opener = &mut self.opener;
        opener.interested_until = hub.now + INTEREST;
        if opener.traffic < REAL_TRAFFIC {
            opener.traffic += bytes.min(REAL_TRAFFIC) + MESSAGE_WEIGHT;
            if opener.traffic >= REAL_TRAFFIC {
                self.tend_now(hub);
            }
        }
    }

    pub(super) fn open_lanes(&mut self, hub: &mut Hub, rails: &mut Rails) {
        if self.lost.is_some() || self.profile.is_none() {
            return;
        }
        if self.opener.pairs.is_empty() {
            self.opener.pairs = self.find_pairs(hub, rails);
            if self.opener.pairs.is_empty() {
                return self.give_up(hub, self.mismatch(hub));
            }
        }
        self.answer_offers(hub, rails);
        let interested = self.is_needed(hub) || hub.now < self.opener.interested_until;
        if self.opener.leads == Some(true)
            && self.opener.is_known
            && interested
            && !self.contact.seems_stopped
        {
            self.begin_openings(hub, rails);
        }
        for place in (0..self.opener.openings.len()).rev() {
            if let Err(cause) = self.advance_opening(hub, rails, place) {
                self.opening_failed(hub, self.opener.openings[place].id, cause);
            }
        }
    }

    fn begin_openings(&mut self, hub: &mut Hub, rails: &mut Rails) {
        if self.is_stranded(hub) {
            self.opener.traffic = REAL_TRAFFIC;
        }
        loop {
            if self.opener.traffic < REAL_TRAFFIC {
                let next = self
                    .opener
                    .openings
                    .last()
                    .map_or(hub.now, |newest| newest.began + STAGGER);
                if !self.lanes.is_empty() {
                    return;
                } else if next > hub.now {
                    return self.tend_by(hub, next);
                }
            }
            match choose(&self.opener.pairs, &self.taken(), hub.now) {
                Ok(pair) => self.begin_opening(hub, rails, pair),
                Err(later) => return self.tend_by(hub, later),
            }
        }
    }

    fn taken(&self) -> Taken {
        let mut taken = Taken::default();
        self.lanes
            .iter()
            .for_each(|lane| taken.add(lane.rail, lane.peer_rail));
        taken.best = self.lanes.iter().map(|lane| lane.tier).min();
        for pair in self
            .opener
            .openings
            .iter()
            .map(|opening| &self.opener.pairs[opening.pair])
        {
            taken.add(pair.rail, pair.peer_rail);
        }
        taken
    }

    fn begin_opening(&mut self, hub: &mut Hub, rails: &mut Rails, pair: usize) {
        let Pair {
            rail, peer_rail, ..
        } = self.opener.pairs[pair];
        let id = hub.open(rail, Party::Opening(self.id));
        let advert = self.profile.as_ref().map_or(&[][..], |profile| {
            &profile.rails[usize::from(peer_rail)].advert
        });
        let outcome = rails[rail].connect(id, advert);
        let number = self.opener.last_number.wrapping_add(1);
        self.opener.last_number = number;
        let mut opening = Opening {
            id,
            pair,
            number,
            began: hub.now,
            step: Step::AwaitWelcome,
        };
        match &outcome {
            Ok(Some(offer)) => opening.step = Step::Relay(offer.clone()),
            Ok(None) => self.send_lane_hello(hub, &opening),
            Err(_) => {}
        }
        self.opener.openings.push(opening);
        if let Err(cause) = outcome {
            self.opening_failed(hub, id, cause);
        }
    }

    fn send_lane_hello(&self, hub: &mut Hub, opening: &Opening) {
        let from_rail = (self.opener.pairs[opening.pair].rail - FIRST_RAIL) as u8;
        let (to, from) = (self.address.id(), hub.address.id());
        hub.greet(
            opening.id,
            &Greeting::LaneHello {
                to,
                from,
                number: opening.number,
                from_rail,
            },
        );
    }

    fn advance_opening(
        &mut self,
        hub: &mut Hub,
        rails: &mut Rails,
        place: usize,
    ) -> Result<(), RailError> {
        let opening = &self.opener.openings[place];
        let Pair {
            rail, peer_rail, ..
        } = self.opener.pairs[opening.pair];
        let deadline = opening.began + hub.config.lane_timeout;
        match &opening.step {
            _ if deadline <= hub.now => {
                return Err(RailError::broken(format_args!(
                    "no answer in {:?}",
                    hub.config.lane_timeout
                )));
            }
            Step::Relay(offer) => {
                let offer = Greeting::Offer {
                    number: opening.number,
                    to_rail: peer_rail,
                    offer: offer.clone(),
                };
                if self.ask(hub, &offer) {
                    self.opener.openings[place].step = Step::AwaitAnswer;
                }
            }
            Step::Confirm(answer) => {
                let answer = answer.as_ref().map_err(|cause| {
                    RailError::broken(format_args!("at the peer: {}", printable(cause)))
                })?;
                rails[rail].confirm(opening.id, answer)?;
                self.send_lane_hello(hub, opening);
                self.opener.openings[place].step = Step::AwaitWelcome;
            }
            Step::AwaitAnswer | Step::AwaitWelcome => {}
        }
        self.tend_by(hub, deadline);
        Ok(())
    }

    pub(in crate::engine) fn opening_greeted(
        &mut self,
        hub: &mut Hub,
        id: LaneId,
        greeting: Result<Greeting, BadGreeting>,
    ) {
        let Some(place) = self.opener.place_of(id) else {
            return;
        };
        let number = self.opener.openings[place].number;
        if greeting != Ok(Greeting::LaneWelcome { number }) {
            return self.opening_failed(
                hub,
                id,
                RailError::broken(greeting.err().unwrap_or(BadGreeting::Garbage)),
            );
        }
        let pair = &mut self.opener.pairs[self.opener.openings.remove(place).pair];
        pair.likely = true;
        let (rail, peer_rail) = (pair.rail, pair.peer_rail);
        self.add_lane(hub, id, rail, peer_rail, number);
    }

    pub(in crate::engine) fn opening_failed(
        &mut self,
        hub: &mut Hub,
        id: LaneId,
        cause: RailError,
    ) {
        let Some(place) = self.opener.place_of(id) else {
            return;
        };
        hub.close(id);
        let pair = &mut self.opener.pairs[self.opener.openings.remove(place).pair];
        pair.failed(hub.now);
        let is_serious = pair.likely && pair.failures == FAILURES_TO_TELL;
        let ends = (pair.rail, pair.peer_rail);
        self.note_not_opened(hub, ends, &cause, is_serious);
        self.tend_now(hub);
    }
}
