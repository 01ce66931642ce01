//! Matching agrees with two plain lists.

use manyrail_core::engine::{ClaimId, Config, Event, ReceiveId};
use manyrail_core::{Envelope, Error, Filter};
use manyrail_testkit::sim::{Cable, Plug, Sim};
use proptest::prelude::*;

use crate::support::{BOTH_WAYS, ms, pattern, seeded, send, two_hosts};

#[derive(Clone, Copy, Debug)]
struct Sent {
    from: usize,
    tag: Option<u64>,
    len: usize,
}

#[derive(Clone, Copy, Debug)]
struct Wanted {
    from: Option<usize>,
    tag: Option<u64>,
    ignore: u64,
    room: usize,
}

impl Wanted {
    fn takes(&self, sent: &Sent) -> bool {
        let tags_agree = match (self.tag, sent.tag) {
            (Some(wanted), Some(tag)) => (wanted ^ tag) & !self.ignore == 0,
            (wanted, tag) => wanted == tag,
        };
        tags_agree && self.from.is_none_or(|from| from == sent.from)
    }

    fn filter(&self, sim: &mut Sim) -> Filter {
        let filter = self
            .tag
            .map_or(Filter::untagged(), Filter::tag)
            .ignoring(self.ignore);
        self.from
            .map_or(filter, |from| filter.from(sim.peer(0, from)))
    }
}

#[derive(Clone, Debug)]
enum Step {
    Send(Sent),
    Receive(Wanted),
    Claim(Wanted),
    ReceiveClaimed,
    Cancel(prop::sample::Index),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let tag = || prop::option::weighted(0.85, 0..8u64);
    let len = || prop::sample::select(vec![0, 5, 3000, 70_000]);
    // Enough different masks to run out of indexes.
    let ignore = prop_oneof![Just(0), Just(u64::MAX), 0..64u64];
    let wanted = (prop::option::of(0..3usize), tag(), ignore, len()).prop_map(
        |(from, tag, ignore, room)| Wanted {
            from,
            tag,
            ignore,
            room,
        },
    );
    let step = prop_oneof![
        5 => (0..3usize, tag(), len()).prop_map(|(from, tag, len)| Step::Send(Sent { from, tag, len })),
        4 => wanted.clone().prop_map(Step::Receive),
        1 => wanted.prop_map(Step::Claim),
        1 => Just(Step::ReceiveClaimed),
        1 => any::<prop::sample::Index>().prop_map(Step::Cancel),
    ];
    prop::collection::vec(step, 1..120)
}

/// Messages and receives go by the number of the step that made them.
#[derive(Default)]
struct Model {
    unexpected: Vec<(u64, Sent)>,
    posted: Vec<(u64, Wanted, ReceiveId)>,
    claimed: Vec<(u64, Sent, ClaimId)>,
}

/// A receive's number and room, and the message that it should end with.
type Expected = Option<(u64, usize, Option<(u64, Sent)>)>;

impl Model {
    fn take_unexpected(&mut self, wanted: &Wanted) -> Option<(u64, Sent)> {
        self.unexpected
            .extract_if(.., |(_, sent)| wanted.takes(sent))
            .next()
    }

    /// Takes the step on host 0 and in the model.
    fn take(&mut self, sim: &mut Sim, number: u64, step: Step) -> Expected {
        match step {
            Step::Send(sent) => {
                let to = Envelope::to(sim.peer(sent.from, 0)).data(number);
                sim.engine(sent.from)
                    .inject(
                        sent.tag.map_or(to, |tag| to.tag(tag)),
                        &pattern(number, sent.len),
                    )
                    .unwrap();
                let taker = self
                    .posted
                    .extract_if(.., |(_, wanted, _)| wanted.takes(&sent))
                    .next();
                self.unexpected
                    .extend(taker.is_none().then_some((number, sent)));
                taker.map(|(token, wanted, _)| (token, wanted.room, Some((number, sent))))
            }
            Step::Receive(wanted) => {
                let filter = wanted.filter(sim);
                let id = sim
                    .engine(0)
                    .receive(filter, vec![0; wanted.room].into(), number);
                let message = self.take_unexpected(&wanted);
                self.posted
                    .extend(message.is_none().then_some((number, wanted, id)));
                message.map(|message| (number, wanted.room, Some(message)))
            }
            Step::Claim(wanted) => {
                let filter = wanted.filter(sim);
                let (peeked, claimed) = (sim.engine(0).peek(filter), sim.engine(0).claim(filter));
                let message = self.take_unexpected(&wanted);
                assert_eq!(peeked, claimed.map(|claimed| claimed.1));
                assert_eq!(
                    peeked.and_then(|peeked| peeked.data),
                    message.map(|message| message.0)
                );
                self.claimed.extend(
                    message
                        .zip(claimed)
                        .map(|((number, sent), (id, _))| (number, sent, id)),
                );
                None
            }
            Step::ReceiveClaimed => {
                let (message, sent, id) = self.claimed.pop()?;
                sim.engine(0)
                    .receive_claimed(id, vec![0; sent.len].into(), number);
                Some((number, sent.len, Some((message, sent))))
            }
            Step::Cancel(_) if self.posted.is_empty() => None,
            Step::Cancel(which) => {
                let (token, wanted, id) = self.posted.remove(which.index(self.posted.len()));
                assert!(sim.engine(0).cancel(id));
                Some((token, wanted.room, None))
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_receive_gets_the_message_that_the_model_gives_it(steps in steps(), way in 0..2usize) {
        let mut sim = Sim::new([Cable::mbit(1000.0), Cable::mbit(300.0)]);
        (0..3).for_each(|salt| _ = sim.add_host((0..2).map(BOTH_WAYS[way]), Config::default(), salt));
        let mut model = Model::default();
        for (number, step) in (0..).zip(steps) {
            let expected = model.take(&mut sim, number, step);
            sim.run_for(ms(10));
            let mut completions = sim.completions(0);
            prop_assert_eq!(completions.len(), usize::from(expected.is_some()));
            let Some(((token, room, message), completion)) = expected.zip(completions.pop()) else { continue };
            prop_assert_eq!(completion.token, token);
            let (Some((number, sent)), Event::Received(got)) = (message, completion.event) else {
                prop_assert_eq!((message.is_none(), completion.error), (true, Some(Error::Cancelled)));
                continue;
            };
            prop_assert_eq!((got.source, got.tag, got.data, got.len), (sim.peer(0, sent.from), sent.tag.unwrap_or(0), Some(number), sent.len));
            prop_assert_eq!(completion.error, (sent.len > room).then_some(Error::Truncated { message: got, kept: room }));
            let kept = sent.len.min(room);
            prop_assert!(completion.buffer.into_vec().unwrap()[..kept] == pattern(number, sent.len)[..kept]);
        }
    }
}

#[test]
fn a_shared_buffer_takes_messages_in_turn_and_is_released_last() {
    let mut sim = two_hosts(&[1000.0], Plug::pushing, Config::default());
    let lens = [100_000, 10, 20, 50_000];
    (0..)
        .zip(lens)
        .for_each(|(seed, len)| send(&mut sim, 0, 1, pattern(seed, len)));
    sim.run_for(ms(10));
    sim.engine(1)
        .receive_shared(Filter::untagged(), vec![0; 120_000].into(), 16, 1);
    let second = sim
        .engine(1)
        .receive_shared(Filter::untagged(), vec![0; 120_000].into(), 16, 2);

    let (first, others): (Vec<_>, Vec<_>) = sim
        .complete(1, 5)
        .into_iter()
        .partition(|completion| completion.token == 1);
    let piece_len = |event| {
        if let Event::ReceivedPiece(message) = event {
            Some(message.len)
        } else {
            None
        }
    };
    let pieces: Vec<_> = first
        .iter()
        .chain(&others)
        .map(|completion| piece_len(completion.event))
        .collect();
    // The last message does not fit what is left, and goes whole into the next buffer.
    assert_eq!(
        pieces,
        [Some(10), Some(20), Some(100_000), None, Some(50_000)]
    );
    let filled = first
        .into_iter()
        .next_back()
        .unwrap()
        .buffer
        .into_vec()
        .unwrap();
    assert!(filled.starts_with(&[pattern(0, 100_000), pattern(1, 10), pattern(2, 20)].concat()));

    assert!(sim.engine(1).cancel(second));
    let released = sim.complete(1, 1).remove(0);
    assert_eq!(
        (released.event, released.error),
        (Event::Released, Some(Error::Cancelled))
    );
}

#[test]
fn past_a_million_waiting_sends_the_next_is_refused() {
    let mut sim = two_hosts(&[1000.0], Plug::pushing, Config::default());
    let to = Envelope::to(sim.peer(0, 1));
    let engine = sim.engine(0);
    let accepted = std::iter::repeat_with(|| engine.inject(to, &[]))
        .take_while(Result::is_ok)
        .count();
    assert!(accepted > 1_000_000);
    assert!(matches!(
        engine.inject(to, &[]),
        Err(Error::TooManyPending(_))
    ));
}
