//! DescribeConfigs and ListConfigResources.

use protocol::messages::{DescribeConfigsRequest, ListConfigResourcesRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<DescribeConfigsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeConfigsRequest,
        responder: Responder<DescribeConfigsRequest>,
    ) -> Outcome {
        responder
            .now(&self.broker.view.load().image.describe_configs(&self.broker.config, &request))
    }
}

impl Serve<ListConfigResourcesRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: ListConfigResourcesRequest,
        responder: Responder<ListConfigResourcesRequest>,
    ) -> Outcome {
        let reply =
            self.broker.view.load().image.list_config_resources(&request, responder.version());
        responder.now(&reply)
    }
}
