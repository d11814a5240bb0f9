//! UpdateFeatures. Brokers say what they support when they register, and voters are asked now.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use protocol::Admin;
use protocol::messages::{NamedOutcome, UpdateFeaturesReply, UpdateFeaturesRequest};
use rpc::Connection;
use tokio::time::timeout;

use super::admin::Administer;
use crate::Controller;
use crate::active::{Active, Deposed};
use crate::decide::VoterFeatures;

const VOTER_PATIENCE: Duration = Duration::from_secs(2);

impl Administer for UpdateFeaturesRequest {
    async fn administer(
        self,
        _: i16,
        controller: Arc<Controller>,
        active: Arc<Active>,
    ) -> Result<UpdateFeaturesReply, Deposed> {
        let voters = controller.ask_voters_features().await;
        let decided = active.decide_alone(move |draft| {
            let outcome = draft.update_features(&self, &voters);
            let results = self
                .updates
                .iter()
                .map(|update| NamedOutcome::new(&update.name, outcome.clone()))
                .collect();
            UpdateFeaturesReply {
                results,
                ..outcome.map_or_else(|refusal| self.refused(&refusal), |()| Default::default())
            }
        });
        Ok(decided.await?.0)
    }
}

impl Controller {
    pub(super) async fn ask_voters_features(&self) -> VoterFeatures {
        let (host, identity) = (&self.host, &self.identity);
        let asked = self.quorum.voters().into_iter().map(|voter| async move {
            let greeted =
                timeout(VOTER_PATIENCE, Connection::open(host, identity, voter.id, &voter.address))
                    .await;
            (voter.id, greeted.ok().and_then(Result::ok).map(|connection| connection.peer.features))
        });
        join_all(asked).await
    }
}
