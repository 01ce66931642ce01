//! Which of our rails to try against which of a peer's. Never by index or name: a rail's hint
//! orders the attempts, and a handshake is the proof.

use std::time::Duration;

use super::Peer;
use crate::engine::Rails;
use crate::engine::hub::{FIRST_RAIL, Hub};
use crate::{Reach, Role, Time};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
/// The longest pauses between attempts: for a pair that should work, and for a mere guess.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE_FOR_GUESS: Duration = Duration::from_secs(30);

/// Lanes of a later tier are opened, and used, only while none of an earlier one works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    Nearest,
    Primary,
    Standby,
    LastResort,
}

pub(super) struct Pair {
    pub rail: usize,
    pub peer_rail: u8,
    tier: Tier,
    /// Whether the rails hint that they are wired together, or have shown it.
    pub likely: bool,
    /// Attempts that have failed in a row.
    pub failures: u32,
    retry_at: Time,
}

impl Pair {
    pub(super) fn failed(&mut self, now: Time) {
        self.failures = self.failures.saturating_add(1);
        let longest = if self.likely {
            LONGEST_PAUSE
        } else {
            LONGEST_PAUSE_FOR_GUESS
        };
        self.retry_at = now + longest.min(FIRST_PAUSE * (1 << self.failures.min(16)));
    }
}

/// The rails that lanes and attempts have taken. Each rail has one lane to a peer at most.
#[derive(Default)]
pub(super) struct Taken {
    ours: u128,
    theirs: u128,
    /// The earliest tier that has a lane.
    pub best: Option<Tier>,
}

impl Taken {
    pub(super) fn add(&mut self, rail: usize, peer_rail: u8) {
        self.ours |= 1 << rail;
        self.theirs |= 1 << peer_rail;
    }

    fn blocks(&self, pair: &Pair) -> bool {
        (self.ours >> pair.rail | self.theirs >> pair.peer_rail) & 1 != 0
    }
}

/// The place of the pair to try now, or else when to ask again.
pub(super) fn choose(pairs: &[Pair], taken: &Taken, now: Time) -> Result<usize, Time> {
    let untried = pairs
        .iter()
        .filter(|pair| pair.failures == 0)
        .map(|pair| pair.tier);
    let last_tier = untried.chain(taken.best).min().unwrap_or(Tier::LastResort);
    let open = || {
        pairs
            .iter()
            .enumerate()
            .filter(|(_, pair)| pair.tier <= last_tier && !taken.blocks(pair))
    };
    let ready = open().filter(|(_, pair)| pair.retry_at <= now);
    // Untried pairs first, or a dead tier's retries would keep the next from its turn.
    match ready.min_by_key(|(_, pair)| (pair.failures, pair.tier)) {
        Some((place, _)) => Ok(place),
        None => Err(open()
            .map(|(_, pair)| pair.retry_at)
            .min()
            .unwrap_or(Time::NEVER)),
    }
}

impl Peer {
    /// The tier of a lane between two rails, if there can be one.
    pub(super) fn tier_of(&self, hub: &Hub, rail: usize, peer_rail: u8) -> Option<Tier> {
        let profile = self.profile.as_ref()?;
        let (ours, theirs) = (
            hub.facts.get(rail).filter(|_| rail >= FIRST_RAIL)?,
            profile.rails.get(usize::from(peer_rail))?,
        );
        let alike =
            ours.info.kind == theirs.kind && ours.info.max_payload == theirs.max_payload as usize;
        let in_range = self.is_on_our_host(hub) || !(ours.info.host_only || theirs.host_only);
        let tier = match (ours.role, theirs.role) {
            (Role::Local, Role::Local) if !(hub.config.named_rails || profile.named_rails) => {
                Tier::Nearest
            }
            (Role::Local, _) | (_, Role::Local) => Tier::LastResort,
            (Role::Primary, Role::Primary) => Tier::Primary,
            _ => Tier::Standby,
        };
        (alike && in_range).then_some(tier)
    }

    /// Every pair worth trying, home first.
    pub(super) fn find_pairs(&self, hub: &Hub, rails: &Rails) -> Vec<Pair> {
        let theirs = self
            .profile
            .as_ref()
            .map_or(&[][..], |profile| &profile.rails);
        let mut pairs = Vec::new();
        for (rail, ours) in rails.iter().enumerate().skip(FIRST_RAIL) {
            // Where hints leave a choice, start each rail at a different one of theirs.
            for peer_rail in (0..theirs.len()).map(|step| (rail - FIRST_RAIL + step) % theirs.len())
            {
                if let Some(tier) = self.tier_of(hub, rail, peer_rail as u8)
                    && let reach = ours.reach(&theirs[peer_rail].advert)
                    && reach != Reach::Never
                {
                    let likely = reach == Reach::Likely;
                    pairs.push(Pair {
                        rail,
                        peer_rail: peer_rail as u8,
                        tier,
                        likely,
                        failures: 0,
                        retry_at: Time::ZERO,
                    });
                }
            }
        }
        // A guess must not take a rail from its likely partner.
        let mut spoken_for: [Taken; 4] = Default::default();
        for pair in pairs.iter().filter(|pair| pair.likely) {
            spoken_for[pair.tier as usize].add(pair.rail, pair.peer_rail);
        }
        pairs.retain(|pair| pair.likely || !spoken_for[pair.tier as usize].blocks(pair));
        pairs.sort_by_key(|pair| !pair.likely);
        pairs
    }

    /// Why no pair was found.
    pub(super) fn mismatch(&self, hub: &Hub) -> String {
        let ours = hub.facts[FIRST_RAIL..]
            .iter()
            .map(|port| format!("{} {}", port.info.kind, port.info.name));
        let theirs = self
            .profile
            .iter()
            .flat_map(|profile| &profile.rails)
            .map(|rail| format!("{} {}", rail.kind, rail.name));
        let (ours, theirs) = (
            ours.collect::<Vec<_>>().join(", "),
            theirs.collect::<Vec<_>>().join(", "),
        );
        format!("none of our rails ({ours}) can reach one of its ({theirs})")
    }
}
