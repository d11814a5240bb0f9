//! ElectLeaders. The reply waits until each election has happened or failed.

use std::sync::Arc;
use std::time::Duration;

use metadata::Image;
use protocol::messages::*;
use protocol::node::Leaderless;
use protocol::{Admin, ErrorCode, Refusal};
use tokio::time::timeout;

use super::admin::Administer;
use crate::active::{Active, Deposed};
use crate::decide::moves::check_preferred;
use crate::decide::recovery::Patience;
use crate::{Controller, recovery};

/// Several times what a drain may take.
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(15);

type Outcomes = Vec<(Arc<str>, i32, Result<(), Refusal>)>;

impl Administer for ElectLeadersRequest {
    async fn administer(
        self,
        _: i16,
        controller: Arc<Controller>,
        active: Arc<Active>,
    ) -> Result<ElectLeadersReply, Deposed> {
        let wanted = wanted(&self, &controller.image());
        let outcomes = match self.election_type {
            PREFERRED_ELECTION => elect_preferred(wanted, &controller, &active).await?,
            UNCLEAN_ELECTION => elect_uncleanly(wanted, &controller, &active).await?,
            other => {
                return Ok(self.refused(
                    &ErrorCode::INVALID_REQUEST
                        .because(format!("There is no election type {other}.")),
                ));
            }
        };
        let mut reply = ElectLeadersReply::default();
        for (name, index, outcome) in outcomes {
            let outcome = PartitionOutcome::new(index, outcome);
            match reply.topics.last_mut().filter(|last| last.name == *name) {
                _ if self.topics.is_none() && outcome.error == ErrorCode::ELECTION_NOT_NEEDED => {}
                Some(last) => last.partitions.push(outcome),
                None => reply
                    .topics
                    .push(TopicOutcomes { name: name.to_string(), partitions: vec![outcome] }),
            }
        }
        Ok(reply)
    }
}

fn wanted(request: &ElectLeadersRequest, image: &Image) -> Outcomes {
    let mut wanted = Outcomes::new();
    for topic in request.topics.iter().flatten() {
        let name: Arc<str> = topic.name.as_str().into();
        wanted.extend(topic.partitions.iter().map(|&index| (name.clone(), index, Ok(()))));
    }
    for topic in image.topics.values().filter(|_| request.topics.is_none()) {
        wanted.extend(topic.each_partition().map(|(id, _)| (topic.name.clone(), id.index, Ok(()))));
    }
    wanted
}

async fn elect_preferred(
    mut outcomes: Outcomes,
    controller: &Controller,
    active: &Active,
) -> Result<Outcomes, Deposed> {
    let asked = active.decide_alone(move |draft| {
        outcomes
            .iter_mut()
            .for_each(|(name, index, outcome)| *outcome = draft.prefer(name, *index));
        outcomes
    });
    let mut outcomes = asked.await?.0;
    let handed_over = controller.committed.wait_until(|committed| {
        let mut asked = outcomes.iter().filter(|(.., outcome)| outcome.is_ok());
        asked.all(|(name, index, _)| {
            committed
                .image
                .partition_named(name, *index)
                .is_ok_and(|(_, state)| !state.successor.is_some())
                || !committed.image.topic_ids.contains_key(name)
        })
    });
    let _ = timeout(HAND_OVER_PATIENCE, handed_over).await;
    let image = controller.image();
    for (name, index, outcome) in outcomes.iter_mut().filter(|(.., outcome)| outcome.is_ok()) {
        *outcome =
            image.partition_named(name, *index).and_then(|(_, state)| {
                match check_preferred(&image, &state) {
                    Err(refusal) if refusal.code == ErrorCode::ELECTION_NOT_NEEDED => Ok(()),
                    Err(refusal) => Err(refusal),
                    Ok(_) => {
                        Err(ErrorCode::REQUEST_TIMED_OUT
                            .because("The leader has not handed over yet."))
                    }
                }
            });
    }
    Ok(outcomes)
}

async fn elect_uncleanly(
    mut outcomes: Outcomes,
    controller: &Controller,
    active: &Active,
) -> Result<Outcomes, Deposed> {
    let image = controller.image();
    let leaderless = move |name: &str, index| match image.partition_named(name, index)? {
        (_, state) if state.leader.is_some() => {
            Err(ErrorCode::ELECTION_NOT_NEEDED.because("The partition has a leader."))
        }
        (partition, state) => Ok(Leaderless { partition, leader_epoch: state.leader_epoch }),
    };
    let asked: Vec<_> =
        outcomes.iter().filter_map(|(name, index, _)| leaderless(name, *index).ok()).collect();
    let answers = recovery::survey(controller, &asked).await;
    let decided = active.decide_alone(move |draft| {
        for (name, index, outcome) in &mut outcomes {
            *outcome = leaderless(name, *index).and_then(|asked| {
                draft.recover(
                    asked,
                    answers.get(&asked.partition).map_or(&[], Vec::as_slice),
                    Patience::Overridden,
                )
            });
        }
        outcomes
    });
    Ok(decided.await?.0)
}
