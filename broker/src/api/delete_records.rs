//! DeleteRecords: raise each log's start, and answer once every running replica has done so too.

use std::time::Duration;

use metadata::is_internal_topic;
use protocol::messages::{
    DeleteRecordsReply, DeleteRecordsRequest, TrimPartition, TrimmedPartition, TrimmedTopic,
};
use protocol::{ErrorCode, Offset};
use rpc::{Outcome, Responder, Serve};
use tokio::time::{Instant, sleep};

use super::{BrokerSession, millis};
use crate::partition::Partition;
use crate::view::View;

const FOLLOWER_POLL: Duration = Duration::from_millis(5);

impl Serve<DeleteRecordsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DeleteRecordsRequest,
        responder: Responder<DeleteRecordsRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move {
            let (view, deadline) =
                (broker.view.load_full(), Instant::now() + millis(request.timeout_ms));
            let mut trimmed = Vec::new();
            for topic in &request.topics {
                for wanted in &topic.partitions {
                    trimmed.push(trim(&view, &topic.name, wanted).await);
                }
            }
            // Or a crash would bring the records back.
            let is_stored = trimmed.iter().all(Result::is_err) || broker.checkpoint().await;
            for outcome in &mut trimmed {
                // A log is away only for a change of role.
                if outcome.is_ok_and(|(partition, _)| partition.has_missed_checkpoint()) {
                    *outcome = Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
                }
            }
            let (mut trimmed, mut topics) = (trimmed.into_iter(), Vec::new());
            for topic in request.topics {
                let mut partitions = Vec::new();
                for (wanted, trimmed) in topic.partitions.iter().zip(&mut trimmed) {
                    let outcome = match trimmed {
                        Ok(_) if !is_stored => Err(ErrorCode::KAFKA_STORAGE_ERROR),
                        Ok((partition, start)) => await_followers(partition, start, deadline).await,
                        Err(code) => Err(code),
                    };
                    let (low_watermark, error) =
                        (outcome.unwrap_or_default(), outcome.err().unwrap_or_default());
                    partitions.push(TrimmedPartition { index: wanted.index, low_watermark, error });
                }
                topics.push(TrimmedTopic { name: topic.name, partitions });
            }
            DeleteRecordsReply { topics, ..Default::default() }
        })
    }
}

async fn trim<'a>(
    view: &'a View,
    name: &str,
    wanted: &TrimPartition,
) -> Result<(&'a Partition, Offset), ErrorCode> {
    let hosted = view.find_named(name, wanted.index)?;
    if is_internal_topic(name) {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
    } else if !hosted.config.topic.allows_deleting_records {
        return Err(ErrorCode::POLICY_VIOLATION);
    }
    Ok((&hosted.partition, hosted.partition.delete_records(wanted.offset).await?))
}

async fn await_followers(
    partition: &Partition,
    start: Offset,
    deadline: Instant,
) -> Result<Offset, ErrorCode> {
    loop {
        match partition.look_up(Default::default(), true, |lookup| lookup.low_watermark()).await? {
            reached if reached >= start => return Ok(reached),
            _ if Instant::now() >= deadline => return Err(ErrorCode::REQUEST_TIMED_OUT),
            _ => sleep(FOLLOWER_POLL).await,
        }
    }
}
