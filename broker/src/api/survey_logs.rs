//! The controller's question when a partition has no replica that is known to be complete.

use protocol::node::{SurveyLogs, SurveyLogsReply};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<SurveyLogs> for BrokerSession {
    fn serve(&mut self, request: SurveyLogs, responder: Responder<SurveyLogs>) -> Outcome {
        let view = self.broker.view.load();
        let logs = request.partitions.iter().filter_map(|asked| {
            view.hosted.get(&asked.partition)?.partition.survey(asked.leader_epoch)
        });
        let ((logs, histories), epoch) = (logs.unzip(), self.broker.epoch().unwrap_or_default());
        responder.now(&SurveyLogsReply { epoch, logs, histories })
    }
}
