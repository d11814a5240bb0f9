//! DescribeAcls, DescribeUserScramCredentials and DescribeClientQuotas.

use protocol::messages::{AclFilter, DescribeQuotasRequest, DescribeUsersRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<AclFilter> for BrokerSession {
    fn serve(&mut self, filter: AclFilter, responder: Responder<AclFilter>) -> Outcome {
        let (image, config) = (self.broker.image(), self.broker.config.clone());
        responder.later(self.broker.host.blocking(move || image.describe_acls(&config, &filter)))
    }
}

impl Serve<DescribeUsersRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeUsersRequest,
        responder: Responder<DescribeUsersRequest>,
    ) -> Outcome {
        responder.now(&self.broker.view.load().image.users.describe(&request))
    }
}

impl Serve<DescribeQuotasRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeQuotasRequest,
        responder: Responder<DescribeQuotasRequest>,
    ) -> Outcome {
        responder.now(&self.broker.view.load().image.quotas.describe(&request))
    }
}
