//! What the operator learns of a peer's lanes: their counters, and word of their coming and going.

use std::time::Duration;

use super::Peer;
use super::lane::Lane;
use super::pairing::Tier;
use crate::engine::Level;
use crate::engine::hub::{FIRST_RAIL, Hub};
use crate::{LaneStats, LinkState, RailError, Stats, Time, Traffic};

/// A rail that keeps failing is reported no more often than this.
const RETELL_AFTER: Duration = Duration::from_secs(300);
/// How long a lane that will not return is listed: past a scrape, and past its job's closing.
const LISTED_FOR: Duration = Duration::from_secs(60);

/// One of our rails, and one of the peer's.
type Ends = (usize, u8);

/// All the lanes that there have been between two rails.
#[derive(Default)]
struct Account {
    ends: Ends,
    peer_rail: String,
    /// Of those that have ended.
    traffic: Traffic,
    failures: u64,
    is_down: bool,
    listed_until: Time,
    retell_at: Time,
}

#[derive(Default)]
pub(super) struct Accounts {
    all: Vec<Account>,
    told_of_standby: bool,
    /// The number, ends and story of the last lane whose end was not taken for a loss.
    unreported: Option<(u32, Ends, String)>,
}

impl Lane {
    fn ends(&self) -> Ends {
        (self.rail, self.peer_rail)
    }
}

impl Peer {
    pub(super) fn note_opened(&mut self, hub: &mut Hub, lane: &Lane) {
        if lane.rail < FIRST_RAIL {
            return;
        }
        self.account(lane.ends());
        for account in &mut self.accounts.all {
            account.is_down &= account.ends.0 != lane.rail;
        }
        let name = self.lane_name(hub, lane.ends());
        if lane.tier == Tier::Standby
            && !std::mem::replace(&mut self.accounts.told_of_standby, true)
        {
            let (peer, kind) = (self.name(), &hub.facts[lane.rail].info.kind);
            let text =
                format!("no planned rail reaches {peer}, so its traffic goes over {kind}: {name}");
            hub.tell(Level::Warn, text);
        } else {
            hub.tell(Level::Debug, format!("opened {name}"));
        }
    }

    /// `is_serious` if it should have opened, and has failed to for a while.
    pub(super) fn note_not_opened(
        &mut self,
        hub: &mut Hub,
        ends: Ends,
        cause: &RailError,
        is_serious: bool,
    ) {
        let text = format!("cannot open {}: {cause}", self.lane_name(hub, ends));
        self.watch.last_cause = Some(text.clone());
        if is_serious {
            self.report_down(hub, ends, text);
        } else {
            hub.tell(Level::Debug, text);
        }
    }

    /// For every lane that ends, for whatever reason.
    pub(super) fn note_ended(&mut self, hub: &Hub, lane: &Lane) {
        if lane.rail >= FIRST_RAIL {
            let account = self.account(lane.ends());
            account.traffic += lane.traffic;
            account.listed_until = hub.now + LISTED_FOR;
        }
    }

    pub(super) fn note_lost(&mut self, hub: &mut Hub, lane: &Lane, cause: &RailError) {
        let text = format!("lost {}: {cause}", self.lane_name(hub, lane.ends()));
        self.watch.last_cause = Some(text.clone());
        // A lane that was never used is no news, and one that was closed may be an idle process's exit.
        if lane.heard_at.is_some() && (*cause != RailError::Closed || self.is_needed(hub)) {
            self.report_loss(hub, lane.ends(), text);
        } else {
            hub.tell(Level::Debug, text.clone());
            self.accounts.unreported = Some((lane.number, lane.ends(), text));
        }
    }

    /// The peer says that it lost a lane which has ended here already.
    pub(super) fn note_given_up(&mut self, hub: &mut Hub, number: u32) {
        if let Some((_, ends, text)) = self.accounts.unreported.take_if(|lane| lane.0 == number) {
            self.report_loss(hub, ends, text);
        }
    }

    fn report_loss(&mut self, hub: &mut Hub, ends: Ends, text: String) {
        self.account(ends).failures += 1;
        self.report_down(hub, ends, text);
    }

    fn report_down(&mut self, hub: &mut Hub, ends: Ends, text: String) {
        let mut of_rail = self.accounts.all.iter().filter(|it| it.ends.0 == ends.0);
        let is_news = of_rail.all(|account| hub.now >= account.retell_at);
        let is_replaced = self.lanes.iter().any(|lane| lane.rail == ends.0);
        let account = self.account(ends);
        (account.is_down, account.listed_until) = (!is_replaced, hub.now + LISTED_FOR);
        if is_news {
            account.retell_at = hub.now + RETELL_AFTER;
        }
        hub.tell(if is_news { Level::Warn } else { Level::Debug }, text);
    }

    fn account(&mut self, ends: Ends) -> &mut Account {
        let known = self.accounts.all.iter().position(|it| it.ends == ends);
        let place = known.unwrap_or_else(|| {
            let peer_rail = self.rail_name(ends.1).into();
            self.accounts.all.push(Account {
                ends,
                peer_rail,
                ..Account::default()
            });
            self.accounts.all.len() - 1
        });
        &mut self.accounts.all[place]
    }

    fn lane_name(&self, hub: &Hub, (rail, peer_rail): Ends) -> String {
        let (ours, theirs) = (&hub.facts[rail].info.name, self.rail_name(peer_rail));
        format!("the lane from rail {ours} to {theirs} of {}", self.name())
    }

    fn rail_name(&self, rail: u8) -> &str {
        let rails = self.profile.as_ref().map_or(&[][..], |it| &it.rails);
        rails.get(usize::from(rail)).map_or("?", |rail| &rail.name)
    }

    /// Lists the peer's lanes, and adds them to their rails' sums.
    pub(in crate::engine) fn add_counters(&self, hub: &Hub, stats: &mut Stats) {
        for account in &self.accounts.all {
            let place = account.ends.0.checked_sub(FIRST_RAIL);
            let Some(rail) = place.and_then(|place| stats.rails.get_mut(place)) else {
                continue;
            };
            rail.traffic += account.traffic;
            rail.failures += account.failures;
            let open = self
                .lanes
                .iter()
                .position(|lane| lane.ends() == account.ends);
            let may_return = account.is_down && self.lost.is_none();
            // A pair that never opened, and whose rail found another partner, was only a wrong guess.
            let was_real = account.is_down || account.traffic != Traffic::default();
            if !(open.is_some() || may_return || (was_real && hub.now < account.listed_until)) {
                continue;
            }
            let mut lane = open
                .map(|index| self.open_lane_stats(index))
                .unwrap_or_else(|| LaneStats {
                    state: if account.is_down {
                        LinkState::Down
                    } else {
                        LinkState::Closed
                    },
                    ..LaneStats::default()
                });
            rail.traffic += lane.traffic;
            rail.backlog += lane.backlog;
            rail.state = rail.state.min(lane.state);
            rail.rate = rail.rate.into_iter().chain(lane.rate).reduce(f64::max);
            lane.traffic += account.traffic;
            stats.lanes.push(LaneStats {
                rail: rail.name.clone(),
                peer: self.name(),
                peer_rail: account.peer_rail.clone(),
                failures: account.failures,
                ..lane
            });
        }
    }

    fn open_lane_stats(&self, index: usize) -> LaneStats {
        let lane = &self.lanes[index];
        let gauges = [&self.pulling, &self.pushing].map(|bulk| &bulk.scheduler.gauges()[index]);
        LaneStats {
            state: match self.usable.contains(index) {
                true => LinkState::Up,
                false if lane.health.is_late() => LinkState::Late,
                false => LinkState::Resting,
            },
            rate: gauges
                .iter()
                .find(|it| it.is_measured())
                .map(|it| it.rate()),
            backlog: gauges.iter().map(|gauge| gauge.backlog()).sum(),
            traffic: lane.traffic,
            ..LaneStats::default()
        }
    }
}
