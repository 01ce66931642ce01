//! What peers say on a contact line: who they are, who leads, and whether they still run.

use super::Peer;
use crate::engine::hub::Hub;
use crate::engine::routes::Party;
use crate::engine::wire::{BadGreeting, Greeting, MAX_RAILS, Profile, printable};
use crate::{Address, LaneId, RailError};

impl Peer {
    /// The peer has called us, and shown our id.
    pub(in crate::engine) fn called(
        &mut self,
        hub: &mut Hub,
        id: LaneId,
        profile: Profile,
        they_lead: Option<bool>,
    ) {
        if self.lost.is_some() {
            return hub.greet(id, &Greeting::Gone);
        }
        // The caller opens the lanes. If both called, both see it and go by id.
        let by_default = self.contact.has_called && hub.address.id() < self.address.id();
        let leads = *self
            .opener
            .leads
            .get_or_insert(they_lead.map_or(by_default, |they| !they));
        hub.reroute(id, Party::Line(self.id));
        hub.greet(
            id,
            &Greeting::Welcome {
                profile: hub.profile(),
                leads,
            },
        );
        self.contact.add_callers_line(hub, id);
        self.meet(profile);
        self.opener.wanted(hub.now, false);
        self.contact.reached();
        self.tend_now(hub);
    }

    fn meet(&mut self, mut profile: Profile) {
        profile.host = printable(&profile.host);
        for rail in &mut profile.rails {
            (rail.name, rail.kind) = (printable(&rail.name), printable(&rail.kind));
        }
        self.profile.get_or_insert(profile);
    }

    pub(in crate::engine) fn line_greeted(
        &mut self,
        hub: &mut Hub,
        id: LaneId,
        greeting: Result<Greeting, BadGreeting>,
    ) {
        let Some(proven) = self.contact.heard_on(id, hub.now) else {
            return;
        };
        match greeting {
            Ok(Greeting::Welcome { profile, leads })
                if !proven && self.is_described_by(&profile) =>
            {
                self.opener.leads.get_or_insert(!leads);
                self.meet(profile);
                self.line_answered(hub, id);
                self.contact.prove(hub, id);
            }
            Ok(Greeting::Pong) if proven => self.line_answered(hub, id),
            Ok(Greeting::Ping { stranded }) if proven => {
                hub.greet(id, &Greeting::Pong);
                self.opener.wanted(hub.now, stranded);
                self.lanes
                    .iter_mut()
                    .for_each(|lane| lane.health.wants_ping |= stranded);
            }
            Ok(Greeting::Offer {
                number,
                to_rail,
                offer,
            }) if proven => self.offer_arrived(id, number, to_rail, offer),
            Ok(Greeting::Answer { number, answer }) if proven => {
                self.opener.answered(number, answer);
                self.line_answered(hub, id);
            }
            Ok(Greeting::Gone) => {
                return self.give_up(hub, "it had lost us, and has given us up".into());
            }
            Err(mismatch @ BadGreeting::Version(_)) => {
                return self.give_up(hub, mismatch.to_string());
            }
            _ => return self.line_failed(hub, id, RailError::broken(BadGreeting::Garbage)),
        }
        self.contact.reached();
        self.tend_now(hub);
    }

    fn is_described_by(&self, profile: &Profile) -> bool {
        let address = Address::from_bytes(&profile.address);
        profile.rails.len() <= MAX_RAILS && address.is_ok_and(|it| it.id() == self.address.id())
    }

    fn line_answered(&mut self, hub: &mut Hub, id: LaneId) {
        if let Some(asked) = self.contact.take_question(id) {
            self.opener.is_known = true;
            self.peer_answered(hub, asked);
        }
    }
}
