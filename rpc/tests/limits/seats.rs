//! The caps on connections.

use std::time::Duration;

use protocol::messages::ApiVersionsRequest;
use tidemark_rpc::{Budgets, Cap, Caps};
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use crate::fixture::{Ask, Fixture, MAX_CONNECTIONS, frame};

fn at_most(connections: usize) -> Cap {
    Cap { connections: Some(connections), per_second: None }
}

#[tokio::test(start_paused = true)]
async fn each_cap_turns_away_the_clients_beyond_it() {
    let usual = Caps::default;
    // Each connection is a listener, the address's last number, and whether it is served.
    type Attempt = (usize, u8, bool);
    let cases: [(Caps, &[Attempt]); 4] = [
        (Caps { all: at_most(2), ..usual() }, &[(0, 1, true), (1, 2, true), (0, 3, false)]),
        (
            Caps { by_listener: [("A".into(), at_most(1))].into(), ..usual() },
            &[(0, 1, true), (0, 1, false), (1, 1, true), (1, 1, true)],
        ),
        (
            Caps { all: at_most(1), exempt_listener: Some("B".into()), ..usual() },
            &[(0, 1, true), (0, 1, false), (1, 1, true)],
        ),
        (
            Caps {
                per_address: Some(1),
                by_address: [([127, 0, 0, 2].into(), 2)].into(),
                ..usual()
            },
            &[(0, 1, true), (1, 1, false), (0, 2, true), (0, 2, true), (0, 2, false), (0, 3, true)],
        ),
    ];
    for (caps, connections) in cases {
        let (fixture, mut open) = (Fixture::new(Budgets::default(), caps.clone()), Vec::new());
        for (at, &(listener, from, is_served)) in connections.iter().enumerate() {
            let (mut peer, start) = (fixture.connect_from(listener, from), Instant::now());
            assert_eq!(peer.is_served().await, is_served, "connection {at} under {caps:?}");
            assert!(start.elapsed() <= Duration::from_secs(1));
            open.push(peer);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_gets_a_seat_that_is_freed_or_added() {
    let fixture = Fixture::new(Budgets::default(), Caps { all: at_most(1), ..Caps::default() });
    let (first, mut second, mut third) = (fixture.connect(), fixture.connect(), fixture.connect());
    assert_eq!(fixture.connections_and_replies().await, 3);
    drop(first);
    assert!(second.is_served().await);
    fixture.server.set_caps(Caps { all: at_most(2), ..Caps::default() });
    assert!(third.is_served().await);
    assert!(!fixture.connect().is_served().await);
}

#[tokio::test(start_paused = true)]
async fn nodes_of_this_cluster_take_no_seat_and_need_none() {
    let fixture = Fixture::new(Budgets::default(), Caps { all: at_most(1), ..Caps::default() });
    let [mut early, mut client, mut late, mut stranger] = [(); 4].map(|()| fixture.connect());
    assert!(early.greets("ours").await && client.is_served().await);
    assert!(late.greets("ours").await && !stranger.greets("theirs").await);
    assert!(early.is_served().await && late.is_served().await);
}

#[tokio::test(start_paused = true)]
async fn a_node_gets_past_silent_clients_that_outnumber_the_descriptors() {
    let (fixture, start) = (Fixture::new(Budgets::default(), Caps::default()), Instant::now());
    let _silent = Vec::from_iter((0..MAX_CONNECTIONS + 1000).map(|_| fixture.connect()));
    assert_eq!(fixture.connections_and_replies().await, MAX_CONNECTIONS);
    assert!(fixture.connect().greets("ours").await);
    assert!(start.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn the_rate_holds_clients_back_and_no_node() {
    let cap = Cap { connections: None, per_second: Some(10) };
    let on_a = [("A".into(), cap)].into();
    for caps in
        [Caps { all: cap, ..Caps::default() }, Caps { by_listener: on_a, ..Caps::default() }]
    {
        let (fixture, start) = (Fixture::new(Budgets::default(), caps), Instant::now());
        let mut served_at_ms = Vec::new();
        for _ in 0..13 {
            assert!(fixture.connect().is_served().await && fixture.connect().greets("ours").await);
            served_at_ms.push(start.elapsed().as_millis());
        }
        assert_eq!(served_at_ms[9..], [0, 100, 200, 300]);
    }
}

#[tokio::test(start_paused = true)]
async fn clients_that_gave_up_waiting_use_none_of_the_rate() {
    let all = Cap { connections: None, per_second: Some(10) };
    let fixture = Fixture::new(Budgets::default(), Caps { all, ..Caps::default() });
    let mut impatient = Vec::from_iter((0..500).map(|_| fixture.connect()));
    for peer in &mut impatient {
        assert!(peer.offer(&frame(&ApiVersionsRequest::default())).await);
    }
    assert_eq!(fixture.connections_and_replies().await, 500);
    drop(impatient);

    // One that has more to ask waits for its turn, though it has sent all.
    let (mut peer, start) = (fixture.connect(), Instant::now());
    assert!(peer.offer(&frame(&ApiVersionsRequest::default())).await);
    assert!(peer.offer(&frame(&Ask::default())).await && peer.0.shutdown().await.is_ok());
    assert!(peer.receive::<ApiVersionsRequest>().await.is_some());
    assert!(peer.receive::<Ask>().await.is_some());
    assert!((50..=100).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
}
