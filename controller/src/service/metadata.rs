//! The long polls by which brokers follow the quorum and its log.

use std::time::Duration;

use protocol::node::{AwaitController, AwaitControllerReply, PullMetadata, PullMetadataReply};
use rpc::{Outcome, Responder, Serve};
use tokio::time::timeout;

use super::ControllerSession;

impl Serve<AwaitController> for ControllerSession {
    fn serve(
        &mut self,
        request: AwaitController,
        responder: Responder<AwaitController>,
    ) -> Outcome {
        let controller = self.controller.clone();
        responder.later(async move {
            let news = controller.active.wait_until(|active| {
                active.as_ref().is_some_and(|active| active.term > request.known_term)
            });
            let news = async {
                tokio::select! {
                    biased;
                    () = news => {}
                    () = controller.quorum.voters_pass(request.known_voters_version) => {}
                }
            };
            let _ = timeout(Duration::from_millis(request.max_wait_ms.into()), news).await;
            AwaitControllerReply {
                active_term: controller.active.get().map_or(0, |active| active.term),
                voters: controller.quorum.committed_voters(),
            }
        })
    }
}

/// Any voter may answer, since all that it has applied is committed.
impl Serve<PullMetadata> for ControllerSession {
    fn serve(&mut self, request: PullMetadata, responder: Responder<PullMetadata>) -> Outcome {
        let controller = self.controller.clone();
        let end = controller.committed.read(|committed| committed.image.offset);
        controller.readers.note(request.id, request.offset, end, controller.host.clock.wall_ms());
        responder.later(async move {
            let news = controller.committed.wait_for(|committed| {
                let batches =
                    || committed.batches_from(request.offset).filter(|_| request.offset > 0);
                (committed.image.offset > request.offset).then(batches)
            });
            let reply = PullMetadataReply::default();
            match timeout(Duration::from_millis(request.max_wait_ms.into()), news).await {
                Ok(Some(batches)) => PullMetadataReply { batches, ..reply },
                Ok(None) => {
                    let image = controller.image();
                    let snapshot = controller.host.blocking(move || image.to_snapshot()).await;
                    PullMetadataReply { snapshot: Some(snapshot), ..reply }
                }
                Err(_) => reply,
            }
        })
    }
}
