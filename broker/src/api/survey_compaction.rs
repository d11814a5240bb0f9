//! Another replica's question of how far this one is compacted.

use protocol::node::{CompactionReport, SurveyCompaction};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<SurveyCompaction> for BrokerSession {
    fn serve(
        &mut self,
        request: SurveyCompaction,
        responder: Responder<SurveyCompaction>,
    ) -> Outcome {
        let view = self.broker.view.load();
        let report = view.find(request.partition).and_then(|it| it.partition.report_on(&request));
        let report =
            report.unwrap_or_else(|error| CompactionReport { error, ..Default::default() });
        Outcome::Now(responder.answer(&report))
    }
}
