//! Contact lines: connections that belong to no rail. Peers meet over one, relay their rails'
//! handshakes through it, and ask on it whether the other is alive when no lane works.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::Peer;
use crate::engine::hub::{CONTACT, Hub};
use crate::engine::routes::Party;
use crate::engine::wire::Greeting;
use crate::engine::{Level, Rails};
use crate::{LaneId, RailError, Time};

/// How long a line may leave a question open before the next contact point is called as well.
const STAGGER: Duration = Duration::from_millis(50);
const ASK_EVERY: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);
/// Enough for both ends to call every contact point at once.
const MAX_LINES: usize = 24;

struct Line {
    id: LaneId,
    /// Which contact point we called, if we are the caller.
    point: Option<usize>,
    /// Whether the peer has shown itself on it.
    proven: bool,
    /// When the oldest open question was asked.
    asked: Option<Time>,
    check_at: Time,
    heard_at: Time,
}

#[derive(Default)]
pub(super) struct Contact {
    lines: Vec<Line>,
    pub has_called: bool,
    /// Calls made since one was last answered, and which points refused them, one bit each.
    calls: usize,
    refused: u32,
    /// Whether the peer's host has closed our last line, as it does when the process ends.
    hung_up: bool,
    next_point: usize,
    call_at: Time,
    ask_at: Time,
    said_stranded: bool,
    /// When its host was last seen to take a question that the process did not answer.
    pub seen_stopped_at: Time,
    pub seems_stopped: bool,
    told_of_stop: bool,
}

impl Contact {
    fn add(&mut self, hub: &mut Hub, line: Line) {
        if self.lines.len() >= MAX_LINES {
            hub.close(self.lines.remove(0).id);
        }
        self.lines.push(line);
    }

    pub(super) fn add_callers_line(&mut self, hub: &mut Hub, id: LaneId) {
        let line = Line {
            id,
            point: None,
            proven: true,
            asked: None,
            check_at: Time::NEVER,
            heard_at: hub.now,
        };
        self.add(hub, line);
    }

    fn line(&mut self, id: LaneId) -> Option<&mut Line> {
        self.lines.iter_mut().find(|line| line.id == id)
    }

    /// Notes a greeting on a line. Returns whether the line is proven, if it is known at all.
    pub(super) fn heard_on(&mut self, id: LaneId, now: Time) -> Option<bool> {
        let line = self.line(id)?;
        line.heard_at = now;
        Some(line.proven)
    }

    /// When the question that has just been answered was asked.
    pub(super) fn take_question(&mut self, id: LaneId) -> Option<Time> {
        self.line(id)?.asked.take()
    }

    /// Takes a line for the peer's. Closes our other calls, and lines that this one had to replace.
    pub(super) fn prove(&mut self, hub: &mut Hub, id: LaneId) {
        self.line(id)
            .into_iter()
            .for_each(|line| line.proven = true);
        let (now, patience) = (hub.now, patience(hub));
        self.close(hub, |line| {
            !line.proven || line.asked.is_some_and(|asked| now >= asked + patience)
        });
    }

    /// Forgets the calls that failed, now that the peer has spoken.
    pub(super) fn reached(&mut self) {
        (self.calls, self.refused, self.call_at) = (0, 0, Time::ZERO);
        (self.hung_up, self.seems_stopped) = (false, false);
    }

    fn responsive_line(&self, now: Time) -> Option<&Line> {
        let fit =
            |line: &&Line| line.proven && line.asked.is_none_or(|asked| now < asked + STAGGER);
        self.lines
            .iter()
            .filter(fit)
            .max_by_key(|line| line.heard_at)
    }

    fn close(&mut self, hub: &mut Hub, chosen: impl Fn(&Line) -> bool) {
        self.lines
            .extract_if(.., |line| chosen(line))
            .for_each(|line| hub.close(line.id));
    }

    pub(super) fn hang_up(&mut self, hub: &mut Hub) {
        self.close(hub, |_| true);
    }
}

impl Peer {
    /// Where to call, in order. Addresses that both hosts have, such as a container bridge's, would
    /// only reach ourselves.
    fn contact_points(&self, hub: &Hub) -> Vec<SocketAddr> {
        let points = self.address.contact_points();
        if self.is_on_our_host(hub) {
            let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, self.address.port()));
            return [loopback]
                .into_iter()
                .chain(points.filter(|&point| point != loopback))
                .collect();
        }
        let is_ours = |point: &SocketAddr| {
            hub.address
                .contact_points()
                .any(|ours| ours.ip() == point.ip())
        };
        let (shared, theirs): (Vec<_>, Vec<_>) = points.partition(is_ours);
        if theirs.is_empty() { shared } else { theirs }
    }

    pub(super) fn keep_contact(&mut self, hub: &mut Hub, rails: &mut Rails) {
        let cut_off =
            self.usable.is_empty() && (self.is_needed(hub) || self.opener.owes_first_lane(hub.now));
        if self.lost.is_some() || !(cut_off || self.opener.has_offer_to_relay()) {
            self.contact.close(hub, |line| !line.proven);
            return;
        }
        self.check_lines(hub, rails);
        let stranded = self.is_stranded(hub);
        match self.contact.responsive_line(hub.now) {
            _ if self.lost.is_some() => {}
            None => self.call(hub, rails),
            Some(line) if line.asked.is_some() => {}
            Some(_) if hub.now < self.contact.ask_at && stranded == self.contact.said_stranded => {
                self.tend_by(hub, self.contact.ask_at);
            }
            Some(_) => {
                (self.contact.ask_at, self.contact.said_stranded) = (hub.now + ASK_EVERY, stranded);
                self.ask(hub, &Greeting::Ping { stranded });
            }
        }
        let open = self
            .contact
            .lines
            .iter()
            .filter_map(|line| line.asked.map(|asked| [asked + STAGGER, line.check_at]));
        let next = open.flatten().filter(|&time| time > hub.now).min();
        self.tend_by(hub, next.unwrap_or(Time::NEVER));
    }

    /// Sends a greeting that has an answer. Returns false if no line is fit for it.
    pub(super) fn ask(&mut self, hub: &mut Hub, question: &Greeting) -> bool {
        let Some(id) = self.contact.responsive_line(hub.now).map(|line| line.id) else {
            return false;
        };
        hub.greet(id, question);
        for line in self
            .contact
            .lines
            .iter_mut()
            .filter(|line| line.id == id && line.asked.is_none())
        {
            (line.asked, line.check_at) = (Some(hub.now), hub.now + patience(hub));
        }
        true
    }

    /// Tells lines that lead nowhere from those that lead to a stopped process.
    fn check_lines(&mut self, hub: &mut Hub, rails: &mut Rails) {
        while let Some(line) = self
            .contact
            .lines
            .iter_mut()
            .find(|line| line.asked.is_some() && line.check_at <= hub.now)
        {
            let (id, overdue) = (
                line.id,
                line.asked
                    .is_some_and(|asked| hub.now >= asked + hub.config.peer_timeout),
            );
            line.check_at = hub.now + patience(hub);
            match rails[CONTACT].check(id, patience(hub)) {
                Err(cause) => self.line_failed(hub, id, cause),
                Ok(()) => {
                    (self.contact.seen_stopped_at, self.contact.seems_stopped) = (hub.now, true);
                    hub.greet(id, &Greeting::Ping { stranded: false });
                    if overdue && !std::mem::replace(&mut self.contact.told_of_stop, true) {
                        let text = format!(
                            "{} takes our calls and does not answer; it may be stopped, so we wait",
                            self.name()
                        );
                        hub.tell(Level::Warn, text);
                    }
                }
            }
        }
    }

    /// Calls the next contact point, if it is time.
    fn call(&mut self, hub: &mut Hub, rails: &mut Rails) {
        let points = self.contact_points(hub);
        if points.is_empty() {
            return self.give_up(
                hub,
                "it is on another host, and has no IP address at which to call it".into(),
            );
        }
        let contact = &mut self.contact;
        let mut order = (0..points.len()).map(|step| (contact.next_point + step) % points.len());
        let is_free = |&point: &usize| {
            !contact
                .lines
                .iter()
                .any(|line| line.point == Some(point) && !line.proven)
        };
        let Some(point) = order.find(is_free) else {
            return;
        };
        if hub.now >= contact.call_at {
            contact.has_called = true;
            contact.calls += 1;
            contact.next_point = point + 1;
            let rounds = if contact.calls.is_multiple_of(points.len()) {
                contact.calls / points.len()
            } else {
                0
            };
            contact.call_at = hub.now + LONGEST_PAUSE.min(STAGGER * (1 << rounds.min(8)));
            let id = hub.open(CONTACT, Party::Line(self.id));
            let check_at = hub.now + patience(hub);
            self.contact.add(
                hub,
                Line {
                    id,
                    point: Some(point),
                    proven: false,
                    asked: Some(hub.now),
                    check_at,
                    heard_at: Time::ZERO,
                },
            );
            match rails[CONTACT].connect(id, points[point].to_string().as_bytes()) {
                Ok(_) => {
                    let hello = Greeting::Hello {
                        to: self.address.id(),
                        profile: hub.profile(),
                        leads: self.opener.leads,
                    };
                    hub.greet(id, &hello);
                }
                Err(cause) => self.line_failed(hub, id, cause),
            }
        }
        self.tend_by(hub, self.contact.call_at);
    }

    pub(in crate::engine) fn line_failed(&mut self, hub: &mut Hub, id: LaneId, cause: RailError) {
        let Some(place) = self.contact.lines.iter().position(|line| line.id == id) else {
            return;
        };
        let points = self.contact_points(hub);
        let contact = &mut self.contact;
        let line = contact.lines.remove(place);
        hub.close(id);
        contact.seems_stopped = false;
        contact.hung_up |= line.proven
            && cause == RailError::Closed
            && contact.lines.iter().all(|line| !line.proven);
        if let Some(point) = line.point.filter(|_| !line.proven) {
            contact.refused |= u32::from(cause == RailError::Refused) << point;
            if !contact.calls.is_multiple_of(points.len()) {
                contact.call_at = hub.now;
            }
            let text = format!("calling {}: {cause}", points[point]);
            // One refusal may be a firewall's.
            if contact.refused.count_ones() as usize == points.len()
                || (contact.hung_up && contact.refused != 0)
            {
                return self.give_up(
                    hub,
                    format!("its endpoint is gone, or its process has ended ({text})"),
                );
            }
            self.watch.last_cause = Some(text);
        }
        if self.lost.is_some() {
            self.parting.hung_up(hub.now);
        }
        self.tend_now(hub);
    }
}

/// How long a question stays open before its line is checked. Several checks fit a peer timeout.
fn patience(hub: &Hub) -> Duration {
    hub.config
        .lane_timeout
        .min(hub.config.peer_timeout / 3)
        .max(STAGGER)
}
