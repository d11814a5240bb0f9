//! Another replica's request for the batches that it has lost to damage.

use protocol::node::{CopyBatches, CopyBatchesReply};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<CopyBatches> for BrokerSession {
    fn serve(&mut self, request: CopyBatches, responder: Responder<CopyBatches>) -> Outcome {
        let found = self.broker.view.load().find(request.partition).map(|it| it.partition.clone());
        responder.later(async move {
            let copied = async { found?.copy_batches(&request).await };
            copied.await.unwrap_or_else(|error| CopyBatchesReply { error, ..Default::default() })
        })
    }
}
