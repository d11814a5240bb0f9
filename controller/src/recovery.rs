//! Asking replicas for their logs' ends, until each partition that needs it has a leader again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use protocol::node::{IsrMember, Leaderless, SurveyLogs};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, PartitionId};
use rpc::{CallError, Peer};
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::Controller;
use crate::active::{Active, Deposed};
use crate::decide::recovery::{Answer, Patience};

/// How long to wait for replicas that are unlikely to have the longest log.
const GRACE: Duration = Duration::from_secs(5);
const SURVEY_PATIENCE: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const MAX_BACKOFF: Duration = Duration::from_millis(500);

struct Waiting {
    /// When a replica first answered.
    since: Option<Instant>,
    has_complained: bool,
}

pub async fn run(controller: &Controller, active: &Arc<Active>) -> Result<(), Deposed> {
    let mut waiting: BTreeMap<(PartitionId, LeaderEpoch), Waiting> = BTreeMap::new();
    let mut backoff = FIRST_BACKOFF;
    loop {
        let draft = controller.draft();
        let (offset, asked) = (draft.image.offset, draft.recoverable());
        let mut answers = survey(controller, &asked).await;
        let mut before = std::mem::take(&mut waiting);
        let mut cases = Vec::new();
        for asked in asked {
            let (key, answers) = (
                (asked.partition, asked.leader_epoch),
                answers.remove(&asked.partition).unwrap_or_default(),
            );
            let mut case =
                before.remove(&key).unwrap_or(Waiting { since: None, has_complained: false });
            case.since = case.since.or_else(|| (!answers.is_empty()).then(Instant::now));
            let patience = if case.since.is_some_and(|since| since.elapsed() >= GRACE) {
                Patience::Spent
            } else {
                Patience::Full
            };
            waiting.insert(key, case);
            cases.push((asked, answers, patience));
        }
        if !cases.is_empty() {
            let decide = move |draft: &mut crate::decide::Draft| {
                let each = cases.into_iter().map(|(asked, answers, patience)| {
                    (asked, patience, draft.recover(asked, &answers, patience))
                });
                each.collect::<Vec<_>>()
            };
            for (asked, patience, outcome) in active.decide_alone(decide).await?.0 {
                if let Some(refusal) =
                    outcome.err().filter(|it| it.code == ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE)
                    && let Some(case) = waiting
                        .get_mut(&(asked.partition, asked.leader_epoch))
                        .filter(|_| patience == Patience::Spent)
                    && !std::mem::replace(&mut case.has_complained, true)
                    && let Some(topic) = draft.image.topics.get(&asked.partition.topic)
                {
                    let (name, index) = (&topic.name, asked.partition.index);
                    warn!(
                        "{name}-{index} has no leader. {} To elect the longest of the others and risk losing records: \
                         kafka-leader-election.sh --election-type unclean --topic {name} --partition {index}",
                        refusal.message
                    );
                }
            }
        }
        let changed = controller.committed.wait_until(|committed| committed.image.offset != offset);
        let patience = if waiting.is_empty() { Duration::MAX } else { backoff };
        backoff = if timeout(patience, changed).await.is_ok() {
            FIRST_BACKOFF
        } else {
            (backoff * 2).min(MAX_BACKOFF)
        };
    }
}

/// Asks each running replica of these partitions, once.
pub async fn survey(
    controller: &Controller,
    partitions: &[Leaderless],
) -> BTreeMap<PartitionId, Vec<Answer>> {
    let (image, mut questions) = (controller.image(), BTreeMap::<BrokerId, Vec<Leaderless>>::new());
    for asked in partitions {
        let Some((_, state)) = image.partition(asked.partition) else { continue };
        (state.replicas.iter())
            .filter(|&&id| image.can_serve(state, id))
            .for_each(|&id| questions.entry(id).or_default().push(*asked));
    }
    let image = &image;
    let asking = questions.into_iter().map(|(id, partitions)| async move {
        let listener =
            controller.identity.listener_among(&image.brokers.get(&id)?.listeners)?.clone();
        let mut peer = Peer::at(controller.host.clone(), controller.identity.clone(), id, listener);
        let reply = peer.call(&SurveyLogs { partitions }, SURVEY_PATIENCE).await;
        if let Err(CallError::Security(why)) = &reply {
            controller.identity.audit(&format!(
                "cannot ask broker {id} about its logs, so partitions stay without a leader: {why}"
            ));
        }
        let reply = reply.ok()?;
        Some((IsrMember { id, epoch: reply.epoch }, reply.logs, reply.histories))
    });
    let mut answers = BTreeMap::<PartitionId, Vec<Answer>>::new();
    for (from, logs, histories) in join_all(asking).await.into_iter().flatten() {
        let mut histories = histories.into_iter();
        for log in logs {
            let history = histories.next().unwrap_or_default();
            answers.entry(log.partition).or_default().push((from, log, history));
        }
    }
    answers
}
