//! DescribeConfigs and ListConfigResources, for tools that talk to a controller directly.

use protocol::messages::{DescribeConfigsRequest, ListConfigResourcesRequest};
use rpc::{Outcome, Responder, Serve};

use super::ControllerSession;

impl Serve<DescribeConfigsRequest> for ControllerSession {
    fn serve(
        &mut self,
        request: DescribeConfigsRequest,
        responder: Responder<DescribeConfigsRequest>,
    ) -> Outcome {
        let (image, config) = (self.controller.image(), self.controller.config.clone());
        responder
            .later(self.controller.host.blocking(move || image.describe_configs(&config, &request)))
    }
}

impl Serve<ListConfigResourcesRequest> for ControllerSession {
    fn serve(
        &mut self,
        request: ListConfigResourcesRequest,
        responder: Responder<ListConfigResourcesRequest>,
    ) -> Outcome {
        let reply = self.controller.image().list_config_resources(&request, responder.version());
        responder.now(&reply)
    }
}
