//! Reading as a `read_committed` consumer does.

use std::collections::BTreeSet;

use protocol::messages::*;
use protocol::records::{Records, batches};
use protocol::{ErrorCode, Offset};

use super::{Client, Failure, Net, Place, Target};

const ABORT_KEY: &[u8] = &[0; 4];

#[derive(Debug, Default)]
pub struct Page {
    /// Each offset and value.
    pub records: Vec<(i64, Vec<u8>)>,
    pub next: i64,
}

impl<N: Net> Client<N> {
    pub async fn read(
        &mut self,
        source: &Target,
        place: &Place,
        from: i64,
        max_bytes: i32,
    ) -> Result<Page, Failure> {
        let partitions = vec![FetchPartition {
            index: place.1,
            fetch_offset: Offset(from),
            max_bytes,
            ..Default::default()
        }];
        let topics = vec![FetchTopic { name: place.0.clone(), partitions, ..Default::default() }];
        let request =
            FetchRequest { isolation_level: READ_COMMITTED, topics, ..Default::default() };
        let error_in = |it: &FetchReply| match it.topics[0].partitions[0].error {
            // A deposed leader lacks the later records.
            ErrorCode::OFFSET_OUT_OF_RANGE => ErrorCode::NOT_LEADER_OR_FOLLOWER,
            error => error,
        };
        let data = self
            .ask(source, (&request, 12), true, error_in)
            .await?
            .topics
            .remove(0)
            .partitions
            .remove(0);
        let (mut listed, mut hidden) =
            (data.aborted_transactions.unwrap_or_default(), BTreeSet::new());
        let mut page = Page { records: Vec::new(), next: from };
        for batch in batches(&data.records) {
            // A disk may have damaged it, and is then repaired.
            let Some(batch) =
                batch.ok().filter(|it| it.verify().is_ok() && it.header.base_offset.0 <= page.next)
            else {
                break;
            };
            let (header, payload) = (&batch.header, batch.decompress().unwrap());
            let begun = listed.extract_if(.., |it| it.first_offset <= header.last_offset());
            hidden.extend(begun.map(|it| it.producer_id));
            for record in Records(&payload).map(Result::unwrap) {
                let offset = header.base_offset.0 + i64::from(record.offset_delta);
                if header.is_control() {
                    hidden.retain(|&id| id != header.producer_id || record.key != Some(ABORT_KEY));
                } else if offset >= from
                    && !(header.is_transactional() && hidden.contains(&header.producer_id))
                {
                    page.records.push((offset, record.value.unwrap_or_default().to_vec()));
                }
            }
            page.next = page.next.max(header.next_offset().0);
        }
        Ok(page)
    }

    /// The last stable offset, or else the high watermark.
    pub async fn end_of(&mut self, place: &Place, reads_committed: bool) -> Result<i64, Failure> {
        let partitions =
            vec![ListOffsetsPartition { index: place.1, timestamp: -1, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: place.0.clone(), partitions }];
        let request = ListOffsetsRequest {
            isolation_level: reads_committed.into(),
            topics,
            ..Default::default()
        };
        let error_in = |it: &ListOffsetsReply| it.topics[0].partitions[0].error;
        let reply = self.ask(&Target::Leader(place.clone()), (&request, 7), true, error_in).await?;
        Ok(reply.topics[0].partitions[0].offset.0)
    }

    /// What the group has committed, once no transaction may change that. It is 0 at first.
    pub async fn stable_offset(&mut self, group: &str, place: &Place) -> Result<i64, Failure> {
        let topics = Some(vec![WantedOffsets {
            name: place.0.clone(),
            partitions: vec![place.1],
            ..Default::default()
        }]);
        let request = OffsetFetchRequest {
            group_id: group.into(),
            topics,
            require_stable: true,
            ..Default::default()
        };
        let error_in =
            |it: &OffsetFetchReply| it.topics.first().map_or(it.error, |it| it.partitions[0].error);
        let reply = self.ask(&Target::Group(group.into()), (&request, 7), true, error_in).await?;
        Ok(reply.topics[0].partitions[0].offset.0.max(0))
    }
}
