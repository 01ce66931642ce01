//! Reads and writes of regions, both made of messages. A write is matched against a region. A read is
//! a request, answered by a message that is matched against the read.

use super::receiving::{Sink, in_order};
use super::sending::Owner;
use super::{Fault, Peer};
use crate::engine::hub::Hub;
use crate::engine::wire::{Body, Label, MAX_PENDING, Seq, Target};
use crate::{Access, Buffer, Error, RailError, Remote, Until};

impl Peer {
    pub(in crate::engine) fn write(
        &mut self,
        hub: &mut Hub,
        to: Remote,
        data: Option<u64>,
        buffer: Buffer,
        token: u64,
    ) {
        let target = Target::Region {
            key: to.key,
            offset: to.offset,
        };
        self.send(
            hub,
            Label { target, data },
            Until::Reusable,
            buffer,
            Owner::User(token),
        );
    }

    /// Where a peer's write goes. `None` if it is refused before its bytes have left the peer.
    pub(super) fn sink_for_write(
        &mut self,
        hub: &mut Hub,
        transfer: Seq,
        (key, offset): (u64, u64),
        len: usize,
        is_eager: bool,
    ) -> Option<Sink> {
        let view = hub.regions.view(key, offset, len as u64, Access::Write);
        let allowed = view.is_ok();
        if is_eager || !allowed {
            self.send_control(hub, Body::Done { transfer, allowed });
        }
        match view {
            Ok(view) => Some(Sink::Region { key, view }),
            Err(_) => is_eager.then(|| Sink::Discard(Buffer::default())),
        }
    }

    pub(in crate::engine) fn read(
        &mut self,
        hub: &mut Hub,
        from: Remote,
        buffer: Buffer,
        token: u64,
    ) {
        let body = Body::Read {
            key: from.key,
            offset: from.offset,
            len: buffer.len() as u64,
        };
        let seq = self.send_control(hub, body);
        self.reads.insert(seq, (buffer, token));
    }

    pub(super) fn read_requested(
        &mut self,
        hub: &mut Hub,
        read: Seq,
        key: u64,
        offset: u64,
        len: u64,
    ) -> Result<(), Fault> {
        if self.sends.len() > 2 * MAX_PENDING {
            return Err("more reads than the limit");
        }
        if let Ok(view) = hub.regions.view(key, offset, len, Access::Read) {
            let label = Label {
                target: Target::Reply { read },
                data: None,
            };
            self.send(hub, label, Until::Reusable, view, Owner::Region(key));
        } else {
            self.send_control(
                hub,
                Body::Done {
                    transfer: read,
                    allowed: false,
                },
            );
        }
        Ok(())
    }

    pub(super) fn sink_for_reply(&mut self, read: Seq, len: usize) -> Result<Sink, Fault> {
        let fitting = self.reads.get(&read).filter(|read| read.0.len() == len);
        fitting.ok_or("a reply that fits no read")?;
        let (buffer, token) = self.reads.remove(&read).unwrap_or_default();
        Ok(Sink::Read { buffer, token })
    }

    pub(super) fn withdrawn(&mut self, hub: &mut Hub, transfer: Seq) {
        if self
            .receives
            .get(&transfer)
            .is_some_and(|incoming| matches!(incoming.sink, Sink::Read { .. }))
        {
            self.end_receive(hub, transfer, Some(Error::AccessDenied));
        }
    }

    /// Ends the peer's writes to a region and reads of it.
    pub(in crate::engine) fn region_closed(&mut self, hub: &mut Hub, closed: u64) {
        for transfer in in_order(
            &self.receives,
            |incoming| matches!(incoming.sink, Sink::Region { key, .. } if key == closed),
        ) {
            self.end_receive(hub, transfer, Some(Error::AccessDenied));
        }
        for transfer in in_order(&self.sends, |send| send.owner == Owner::Region(closed)) {
            // Where the memory is pinned as well, only the end of their lanes stops the peer's reads.
            while let Some(send) = self.sends.get(&transfer)
                && let Some(lane) = self.lanes.iter().find(|lane| {
                    send.registered
                        .iter()
                        .any(|registered| registered.0 == lane.rail)
                })
            {
                self.lane_failed(
                    hub,
                    lane.id,
                    RailError::broken("it was closed to stop a read of a closed region"),
                );
            }
            self.end_send(hub, transfer, Some(Error::AccessDenied));
            self.send_control(hub, Body::Withdraw { transfer });
        }
    }
}
