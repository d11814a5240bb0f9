//! A group coordinator's question when it works out its groups' lag.

use protocol::node::{SurveyWatermarks, SurveyWatermarksReply};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<SurveyWatermarks> for BrokerSession {
    fn serve(
        &mut self,
        request: SurveyWatermarks,
        responder: Responder<SurveyWatermarks>,
    ) -> Outcome {
        let view = self.broker.view.load();
        let watermarks =
            request.partitions.iter().map(|&id| view.watermark(id).unwrap_or_default());
        responder.now(&SurveyWatermarksReply { watermarks: watermarks.collect() })
    }
}
