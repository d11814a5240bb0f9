use protocol::{BrokerEpoch, Uuid};

use super::*;

const START_MS: u64 = 10_000;
const FIRST: BrokerId = BrokerId(1);

#[derive(Clone, Copy)]
struct Scene {
    /// Of three brokers, so many fall silent at the start.
    silent: i32,
    answers_probes: bool,
    awaits_reply: bool,
    heartbeat_interval_ms: u32,
    fixed_length: Option<Duration>,
    earlier_silence_ms: u64,
    /// The controller stands still between these times.
    pause_ms: (u64, u64),
}

const FREEZE: Scene = Scene {
    silent: 1,
    answers_probes: false,
    awaits_reply: false,
    heartbeat_interval_ms: 250,
    fixed_length: None,
    earlier_silence_ms: 0,
    pause_ms: (0, 0),
};

/// How long after the start the first broker's session lapses.
fn lapse_ms(scene: Scene) -> u64 {
    let broker = |id| Broker {
        id: BrokerId(id),
        epoch: BrokerEpoch(1),
        incarnation: Uuid(1),
        listeners: Vec::new(),
        rack: None,
        heartbeat_interval_ms: scene.heartbeat_interval_ms,
        features: Default::default(),
        state: BrokerState::Active,
    };
    let mut sessions = Sessions::new(&Image::default(), scene.fixed_length, START_MS);
    (1..=3).for_each(|id| sessions.renew(&broker(id), 0, START_MS));
    sessions.backdate(FIRST, Duration::from_millis(scene.earlier_silence_ms));
    if scene.awaits_reply {
        sessions.excuse(FIRST);
    }
    let (paused_ms, resumed_ms) = scene.pause_ms;
    for elapsed_ms in (0..paused_ms).chain(resumed_ms..20_000) {
        let now_ms = START_MS + elapsed_ms;
        if elapsed_ms == resumed_ms {
            sessions.forgive(resumed_ms - paused_ms, now_ms);
        }
        (scene.silent + 1..=3).for_each(|id| sessions.renew(&broker(id), 0, now_ms));
        if sessions.next_due_ms().is_some_and(|due_ms| due_ms <= now_ms) {
            let answering = sessions.doubt(now_ms).into_iter().filter(|_| scene.answers_probes);
            answering.for_each(|id| sessions.spare(id));
            if let Some(&(id, _)) = sessions.expire(now_ms).first() {
                assert_eq!(id, FIRST);
                return elapsed_ms;
            }
        }
    }
    panic!("no session has lapsed");
}

#[test]
fn a_session_is_cut_short_only_for_a_broker_that_alone_answers_nothing() {
    let fixed_length = Some(Duration::from_millis(2000));
    let cases = [
        ("a frozen process", FREEZE, 1000),
        ("its workers run", Scene { answers_probes: true, ..FREEZE }, 2000),
        ("its heartbeat is held", Scene { awaits_reply: true, ..FREEZE }, 2000),
        ("most brokers are silent", Scene { silent: 2, ..FREEZE }, 2000),
        ("the setting is explicit", Scene { fixed_length, ..FREEZE }, 2000),
        ("and is given whole", Scene { fixed_length, earlier_silence_ms: 450, ..FREEZE }, 2000),
        ("four heartbeats are the least", Scene { heartbeat_interval_ms: 400, ..FREEZE }, 1600),
        ("even of a whole session", Scene { heartbeat_interval_ms: 2000, ..FREEZE }, 8000),
        ("it fell silent as the controller", Scene { earlier_silence_ms: 450, ..FREEZE }, 550),
        ("and the election took long", Scene { earlier_silence_ms: 9000, ..FREEZE }, 400),
        ("the controller stands still", Scene { pause_ms: (100, 5100), ..FREEZE }, 6000),
        ("it does so during the probe", Scene { pause_ms: (900, 5900), ..FREEZE }, 6300),
    ];
    for (case, scene, expected_ms) in cases {
        assert_eq!(lapse_ms(scene), expected_ms, "{case}");
    }
}
