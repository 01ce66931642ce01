use super::*;
use crate::{MAX_HEADER, Role};

fn record(body: Body) -> Frame {
    Frame::Record {
        seq: 3,
        urgent: false,
        body,
    }
}

#[test]
fn the_longest_header_fits() {
    let most = u64::MAX;
    let body = Body::Announce {
        label: Label {
            target: Target::Region {
                key: most,
                offset: most,
            },
            data: Some(most),
        },
        len: most,
        terms: Terms {
            pullable: true,
            spread: Spread::Fixed(255),
        },
    };
    let frame = Frame::Record {
        seq: most,
        urgent: true,
        body,
    };
    let header = Header {
        received: u32::MAX,
        freed: most,
        frame,
    };
    assert_eq!(
        Header::decode(header.encode(&mut [0; MAX_HEADER])),
        Some(header)
    );
}

#[test]
fn version_1_frames_keep_their_bytes() {
    let announce = |target, spread| Body::Announce {
        label: Label { target, data: None },
        len: 300,
        terms: Terms {
            pullable: true,
            spread,
        },
    };
    let frames = [
        (Frame::Ack, "00"),
        (Frame::Ping, "01"),
        (
            Frame::Chunk {
                transfer: 4,
                offset: 128,
            },
            "03048001",
        ),
        (
            Frame::Pulled {
                bytes: 5,
                chunks: 6,
            },
            "040506",
        ),
        (
            record(Body::Eager(Label {
                target: Target::Tagged(7),
                data: Some(9),
            })),
            "0203000001070109",
        ),
        (
            record(announce(Target::Untagged, Spread::Striped)),
            "020300010000ac020100",
        ),
        (
            record(announce(
                Target::Region { key: 5, offset: 6 },
                Spread::Fixed(2),
            )),
            "0203000102050600ac02010102",
        ),
        (
            record(announce(Target::Reply { read: 5 }, Spread::InTurn)),
            "02030001030500ac020102",
        ),
        (
            record(Body::Push {
                transfer: 4,
                len: 5,
            }),
            "020300020405",
        ),
        (
            record(Body::AskKey {
                transfer: 4,
                rail: 5,
            }),
            "020300030405",
        ),
        (
            record(Body::Key {
                transfer: 4,
                rail: 5,
                granted: true,
            }),
            "02030004040501",
        ),
        (
            record(Body::Done {
                transfer: 4,
                allowed: true,
            }),
            "020300050401",
        ),
        (record(Body::Withdraw { transfer: 4 }), "0203000604"),
        (
            record(Body::Read {
                key: 4,
                offset: 5,
                len: 6,
            }),
            "02030007040506",
        ),
        (record(Body::LaneLost { number: 4 }), "0203000804"),
        (record(Body::Goodbye { handled: 4 }), "0203000904"),
    ];
    for (frame, bytes) in frames {
        let header = Header {
            received: 1,
            freed: 2,
            frame,
        };
        assert_eq!(
            hex::encode(header.encode(&mut [0; MAX_HEADER])),
            format!("0102{bytes}"),
            "{frame:?}"
        );
    }
}

#[test]
fn version_1_greetings_keep_their_bytes() {
    let rail = RailProfile {
        name: "a".into(),
        kind: "b".into(),
        role: Role::Standby,
        advert: vec![9],
        max_payload: 5,
        host_only: false,
    };
    let profile = Profile {
        address: vec![8],
        host: "c".into(),
        named_rails: true,
        rails: vec![rail],
    };
    let (id, described) = ("07".repeat(16), "010801630101016101620101090500");
    let greetings = [
        (Greeting::Who, "00".into()),
        (Greeting::Identity(vec![8]), "010108".into()),
        (
            Greeting::Hello {
                to: [7; 16],
                profile: profile.clone(),
                leads: None,
            },
            format!("02{id}{described}00"),
        ),
        (
            Greeting::Welcome {
                profile,
                leads: true,
            },
            format!("03{described}01"),
        ),
        (Greeting::Gone, "04".into()),
        (Greeting::Ping { stranded: true }, "0501".into()),
        (Greeting::Pong, "06".into()),
        (
            Greeting::Offer {
                number: 2,
                to_rail: 3,
                offer: vec![4],
            },
            "0702030104".into(),
        ),
        (
            Greeting::Answer {
                number: 2,
                answer: Ok(vec![4]),
            },
            "0802000104".into(),
        ),
        (
            Greeting::LaneHello {
                to: [7; 16],
                from: [7; 16],
                number: 2,
                from_rail: 3,
            },
            format!("09{id}{id}0203"),
        ),
        (Greeting::LaneWelcome { number: 2 }, "0a02".into()),
    ];
    assert_eq!(&PREAMBLE, b"manyrail\x01\x00");
    for (greeting, bytes) in greetings {
        assert_eq!(hex::encode(greeting.encode()), bytes, "{greeting:?}");
    }
}

#[test]
fn another_version_is_named_whatever_its_payload() {
    assert_eq!(
        Greeting::decode(b"manyrail\x02\x00", b"?"),
        Err(BadGreeting::Version(2))
    );
    assert_eq!(
        Greeting::decode(b"GET / HTTP", &who()),
        Err(BadGreeting::Garbage)
    );
}
