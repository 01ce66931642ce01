//! What has reached the end of a connection, reported as a rail would.

use manyrail_core::{Events, Place, RailError};

use super::memory;
use super::network::{Item, Network};

/// Longer payloads are placed, so that both ways of receiving are used.
const WHOLE: usize = 2 << 10;

/// Delivers what has reached `end`. An error ends it.
pub(super) fn deliver(
    network: &mut Network,
    end: usize,
    events: &mut dyn Events,
) -> Result<(), RailError> {
    while network.next_item(end) <= network.now {
        let end = &mut network.ends[end];
        let Some((_, item)) = end.inbox.pop_front() else {
            break;
        };
        let lane = *end.lane.get_or_insert_with(|| events.accepted());
        match item {
            Item::Call => {}
            Item::End(cause) => return Err(cause),
            Item::Frame {
                header,
                payload,
                ends_at,
                place: None,
            } => {
                let len = payload.get().len();
                let place = Some(if len > WHOLE {
                    events.place(lane, &header, len)
                } else {
                    Place::Gather
                });
                end.inbox.push_front((
                    ends_at,
                    Item::Frame {
                        header,
                        payload,
                        ends_at,
                        place,
                    },
                ));
            }
            Item::Frame {
                header,
                payload,
                place: Some(Place::Gather),
                ..
            } => events.frame(lane, &header, payload.get()),
            Item::Frame {
                payload,
                place: Some(place),
                ..
            } => {
                if let Place::Into(span) = place {
                    memory::fill(span, payload.get());
                }
                events.placed(lane);
            }
        }
    }
    while network.next_read(end) <= network.now
        && let Some(read) = network.ends[end].reads.pop_front()
    {
        assert!(
            network.registrations.contains_key(&read.handle),
            "a read outlived its registration"
        );
        let (far, registered) = (&network.ends[end ^ 1], network.registrations.get(&read.key));
        let source = registered
            .filter(|entry| far.open && entry.0 == far.rail)
            .map(|entry| entry.1.skip(read.offset));
        let source = source
            .filter(|source| source.len() >= read.into.len())
            .ok_or(RailError::broken("remote access error"))?;
        network.chunks.push(source.take(read.into.len()));
        memory::fill(read.into, memory::bytes(&source.take(read.into.len())));
        events.read_done(network.ends[end].lane.unwrap_or_default());
    }
    Ok(())
}
