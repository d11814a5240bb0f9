//! The checker of the simulator and the chaos test finds each anomaly that it names.

use crate::exactly_once::{Attempt, Final, Outcome, Seen, anomalies};

type Spoiler = fn(&mut Vec<Attempt>, &mut Final);

fn seen(offset: i64, attempt: usize, write: usize) -> Seen {
    Seen { offset, attempt, write }
}

/// Lane 0 writes to every place. Lane 1 reads that, and writes to lane 0's input.
fn sound() -> (Vec<Attempt>, Final) {
    let attempt = |lane, input, read, read_at, writes| {
        let (commit_at, outcome) = (Some(read_at + 1), Outcome::Done);
        Attempt { lane, input, read, read_at, writes, commit_at, outcome }
    };
    let attempts = vec![
        attempt(0, 0..0, vec![], 0, vec![0, 1, 2]),
        attempt(1, 0..2, vec![seen(0, 0, 1)], 2, vec![0]),
    ];
    let logs = [vec![seen(0, 0, 0), seen(2, 1, 0)], vec![seen(0, 0, 1)], vec![seen(0, 0, 2)]];
    (attempts, Final { logs: logs.map(|log| vec![log]), positions: [0, 2] })
}

#[test]
fn each_anomaly_is_found() {
    let cases: [(&str, Spoiler); 14] = [
        ("", |_, _| {}),
        ("", |attempts, _| attempts[1].outcome = Outcome::Unknown),
        ("lost:", |_, last| last.logs[0][0].truncate(1)),
        ("lost: the table", |_, last| last.logs[2][0].clear()),
        ("duplicated:", |_, last| last.logs[0][0].push(seen(4, 1, 0))),
        ("torn:", |_, last| _ = last.logs[0][0].remove(0)),
        ("torn offset", |_, last| last.positions[1] = 0),
        ("aborted and kept", |attempts, _| attempts[1].outcome = Outcome::Failed),
        ("aborted read", |attempts, _| {
            attempts.push(Attempt { outcome: Outcome::Failed, ..attempts[0].clone() });
            attempts[1].read.push(seen(1, 2, 1));
        }),
        ("open read", |attempts, _| attempts[0].commit_at = Some(3)),
        ("skipped", |attempts, _| attempts[1].read.clear()),
        ("duplicated input", |attempts, _| {
            attempts.push(Attempt { writes: vec![], ..attempts[1].clone() })
        }),
        ("circular", |attempts, _| attempts[0].read.push(seen(2, 1, 0))),
        ("diverged", |_, last| last.logs[1].push(vec![])),
    ];
    for (name, spoil) in cases {
        let (mut attempts, mut last) = sound();
        spoil(&mut attempts, &mut last);
        let found = anomalies(&attempts, &last);
        assert_eq!(
            found.iter().any(|it| it.starts_with(name)),
            !name.is_empty(),
            "{name} {found:?}"
        );
    }
}
