//! Requests that come slowly or not at all, replies that nobody reads, and large requests.

use std::time::Duration;

use tidemark_rpc::{Budgets, Caps};
use tokio::io::AsyncReadExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::fixture::{Ask, Fixture, MAX_IDLE, MIB, Peer, frame, padded, this_thread};

const SECOND: Duration = Duration::from_secs(1);

fn fixture() -> Fixture {
    Fixture::new(Budgets { intake_bytes: 4 * MIB, backlog_bytes: 4 * MIB }, Caps::default())
}

/// Its reply counts for a little over 1 MiB.
fn greedy() -> Ask {
    Ask { reply_bytes: 16 * MIB as u32, ..Default::default() }
}

async fn offering(fixture: &Fixture, bytes: &[u8]) -> (Peer, bool) {
    let mut peer = fixture.connect();
    let is_taken = peer.offer(bytes).await;
    (peer, is_taken)
}

#[tokio::test(start_paused = true)]
async fn many_claims_of_large_frames_delay_nobody() {
    let budgets = Budgets { intake_bytes: 32 * MIB, ..Budgets::default() };
    let (fixture, mut claimants) = (Fixture::new(budgets, Caps::default()), Vec::new());
    for claimed in [MIB / 4, MIB, 99 * MIB].repeat(100) {
        let start = [&(claimed as u32).to_be_bytes()[..], &[0; 5000]].concat();
        claimants.push(offering(&fixture, &start).await);
    }
    let start = Instant::now();
    assert!(fixture.connect().call(&padded(MIB)).await.is_some());
    assert_eq!(start.elapsed(), Duration::ZERO);
    assert_eq!(fixture.connections_and_replies().await, 300, "none was closed for it");
}

#[tokio::test(start_paused = true)]
async fn stalled_requests_hold_bounded_memory_and_give_way() {
    let (fixture, request, mut stalled) = (fixture(), frame(&padded(MIB)), Vec::new());
    for _ in 0..8 {
        stalled.push(offering(&fixture, &request[..MIB - 100]).await);
    }
    let taken = stalled.iter().filter(|(_, is_taken)| *is_taken).count();
    assert!((3..=5).contains(&taken), "{taken} MiB were read under a limit of 4 and an overdraft");

    let (mut node, start) = (fixture.connect(), Instant::now());
    assert!(fixture.connect().call(&padded(60_000)).await.is_some());
    assert!(node.greets("ours").await && node.call(&padded(2 * MIB)).await.is_some());
    assert_eq!(start.elapsed(), Duration::ZERO, "small requests and nodes never wait");

    let trickle = tokio::spawn(async move {
        loop {
            for (peer, _) in &mut stalled {
                peer.offer(&[0]).await;
            }
            sleep(SECOND).await;
        }
    });
    assert!(fixture.connect().call(&padded(2 * MIB)).await.is_some());
    assert!(start.elapsed() < 3 * SECOND);
    trickle.abort();
}

#[tokio::test(start_paused = true)]
async fn a_slow_request_that_is_in_nobodys_way_is_served() {
    let (fixture, request) = (fixture(), frame(&padded(MIB)));
    let mut peer = fixture.connect();
    for piece in request.chunks(10_000) {
        assert!(peer.offer(piece).await);
        sleep(3 * SECOND).await;
    }
    assert!(peer.receive::<Ask>().await.is_some());
}

#[tokio::test(start_paused = true)]
async fn requests_that_together_or_alone_exceed_the_limit_all_get_through() {
    let (fixture, start, mut clients) = (fixture(), Instant::now(), JoinSet::new());
    for bytes in [100_000, MIB, 3 * MIB, 6 * MIB].repeat(4) {
        let mut peer = fixture.connect();
        clients.spawn(async move {
            for bytes in [bytes, 10, bytes / 2] {
                peer.call(&padded(bytes)).await.unwrap();
            }
            peer
        });
    }
    assert_eq!(clients.join_all().await.len(), 16);
    assert!(start.elapsed() < 3 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_reads_stops_being_served_and_is_closed_though_it_trickles() {
    let fixture = Fixture::new(Budgets::default(), Caps::default());
    let (mut peer, _) = offering(&fixture, &frame(&greedy()).repeat(200)).await;
    assert_eq!(fixture.connections_and_replies().await, 1 + 8);

    let (mut other, _) = offering(&fixture, &[&frame(&greedy())[..], &[0, 0, 9, 0]].concat()).await;
    for _ in 0..MAX_IDLE.as_secs() + 61 {
        other.offer(&[0]).await;
        sleep(SECOND).await;
    }
    assert_eq!(fixture.connections_and_replies().await, 0);
    assert!(peer.receive::<Ask>().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn unread_replies_are_bounded_and_those_that_stand_still_go_first() {
    let (fixture, mut idlers) = (fixture(), Vec::new());
    let (mut node, mut reader) = (fixture.connect(), fixture.connect());
    assert!(node.greets("ours").await && node.offer(&frame(&greedy())).await);
    assert!(!reader.call(&Ask::default()).await.unwrap().was_crowded);
    assert!(reader.offer(&frame(&greedy())).await);
    for _ in 0..50 {
        idlers.push(offering(&fixture, &frame(&greedy())).await);
        assert!(fixture.connections_and_replies().await <= 2 * 4, "the node and three others");
        reader.0.read_exact(&mut vec![0; 100_000]).await.unwrap();
    }
    assert!(fixture.connect().call(&greedy()).await.unwrap().was_crowded);
    assert!(node.receive::<Ask>().await.is_some());
    assert!(idlers[0].0.receive::<Ask>().await.is_none());
    assert!(idlers[49].0.receive::<Ask>().await.is_some());

    drop((idlers, reader));
    fixture.connections_and_replies().await;
    assert!(!fixture.connect().call(&Ask::default()).await.unwrap().was_crowded);
}

#[tokio::test(start_paused = true)]
async fn waiting_requests_count_by_their_elements() {
    let (fixture, mut peers) = (fixture(), Vec::new());
    let long_poll = Ask { wait_s: 100, elements: vec![0; 7000], ..Default::default() };
    for _ in 0..4 {
        peers.push(offering(&fixture, &frame(&long_poll)).await.0);
        fixture.connections_and_replies().await;
    }
    let mut answered = Vec::new();
    for peer in &mut peers {
        answered.push(peer.receive::<Ask>().await.is_some());
    }
    assert_eq!(answered, [false, false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_large_request_is_handled_off_the_connections_thread_from_start_to_end() {
    let fixture = Fixture::new(Budgets::default(), Caps::default());
    let mut peer = fixture.connect();
    let with_elements = |count| Ask { elements: vec![0; count], ..Default::default() };
    for (ask, is_here) in
        [(with_elements(10_000), true), (with_elements(20_000), false), (padded(9 * MIB), false)]
    {
        let threads = peer.call(&Ask { wait_s: 1, ..ask }).await.unwrap().threads;
        assert_eq!(Vec::from_iter(threads.iter().map(|it| *it == this_thread())), [is_here; 2]);
    }
    assert!(peer.call(&with_elements(MIB + 1)).await.is_none());
}
